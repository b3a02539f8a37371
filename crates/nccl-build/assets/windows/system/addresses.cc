// Names and addresses of this machine and of others.
#include "descriptors.h"
// These need Winsock's header first.
#include <ws2tcpip.h>

#include <iphlpapi.h>

#include <cstdio>
#include <cstring>
#include <vector>

namespace ncclWin {
namespace {

struct Interface : ifaddrs {
  char name[IF_NAMESIZE];
  SOCKADDR_INET address, mask;
};

Interface* describe(IP_ADAPTER_ADDRESSES const& adapter, IP_ADAPTER_UNICAST_ADDRESS const& unicast) {
  auto* made = new Interface{};
  // NCCL takes the interface of this name only if there is no other.
  if (adapter.IfType == IF_TYPE_SOFTWARE_LOOPBACK) strcpy(made->name, "lo");
  // NCCL takes a bridge to virtual machines last. A switch with a gateway stands for the machine's own card.
  else if (wcsstr(adapter.Description, L"Hyper-V Virtual Ethernet") && !adapter.FirstGatewayAddress)
    snprintf(made->name, sizeof made->name, "virbr%lu", adapter.IfIndex);
  else ConvertInterfaceLuidToNameA(&adapter.Luid, made->name, sizeof made->name);
  memcpy(&made->address, unicast.Address.lpSockaddr, unicast.Address.iSockaddrLength);
  bool isV4 = (made->mask.si_family = made->address.si_family) == AF_INET;
  auto* bytes = isV4 ? (uint8_t*)&made->mask.Ipv4.sin_addr : made->mask.Ipv6.sin6_addr.s6_addr;
  for (int bit = 0; bit < unicast.OnLinkPrefixLength && bit < (isV4 ? 32 : 128); bit++) bytes[bit / 8] |= 0x80 >> bit % 8;
  unsigned flags = adapter.OperStatus == IfOperStatusUp ? IFF_RUNNING : 0;
  static_cast<ifaddrs&>(*made) = {nullptr, made->name, flags, (sockaddr*)&made->address, (sockaddr*)&made->mask};
  return made;
}

}  // namespace

extern "C" {

int ncclWinInterfaces(ifaddrs** list) {
  std::vector<IP_ADAPTER_ADDRESSES> adapters;
  ULONG size = 1 << 14, error = ERROR_BUFFER_OVERFLOW;
  while (error == ERROR_BUFFER_OVERFLOW) {
    adapters.resize(size / sizeof adapters[0] + 1);
    error = GetAdaptersAddresses(AF_UNSPEC, GAA_FLAG_SKIP_DNS_SERVER | GAA_FLAG_INCLUDE_GATEWAYS, nullptr, adapters.data(), &size);
  }
  *list = nullptr;
  if (error) return fail(error);
  // NCCL takes an interface's first address, and Linux lists those of IPv4 first.
  for (int family : {AF_INET, AF_INET6}) {
    for (auto* adapter = adapters.data(); adapter; adapter = adapter->Next) {
      for (auto* unicast = adapter->FirstUnicastAddress; unicast; unicast = unicast->Next) {
        if (unicast->Address.lpSockaddr->sa_family == family) list = &(*list = describe(*adapter, *unicast))->ifa_next;
      }
    }
  }
  return 0;
}

void ncclWinFreeInterfaces(ifaddrs* list) {
  if (list) ncclWinFreeInterfaces(list->ifa_next);
  delete static_cast<Interface*>(list);
}

unsigned ncclWinInterfaceIndex(char const* name) { return if_nametoindex(name); }

int ncclWinHostName(char* name, size_t size) {
  DWORD length = size;
  return GetComputerNameExA(ComputerNamePhysicalDnsFullyQualified, name, &length) ? 0 : fail();
}

int ncclWinAddressInfo(char const* host, char const* service, addrinfo const* hints, addrinfo** found) {
  startWinsock();
  return posixError(getaddrinfo(host, service, hints, found));
}

int ncclWinNameInfo(sockaddr const* address, int size, char* host, unsigned hostSize, char* service, unsigned serviceSize,
                    int flags) {
  startWinsock();
  return posixError(getnameinfo(address, size, host, hostSize, service, serviceSize, flags));
}

}  // extern "C"
}  // namespace ncclWin
