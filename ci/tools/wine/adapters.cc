// Prints the names that the port gives to the adapters of a machine with Hyper-V.
#include "descriptors.h"
// These need Winsock's header first.
#include <ws2tcpip.h>
#include <iphlpapi.h>

#include <cstdio>

static ULONG pretended(ULONG, ULONG, void*, IP_ADAPTER_ADDRESSES* list, ULONG*) {
  static sockaddr_in address = {AF_INET};
  static IP_ADAPTER_UNICAST_ADDRESS unicast;
  static IP_ADAPTER_GATEWAY_ADDRESS gateway;
  static wchar_t ofSwitch[] = L"Hyper-V Virtual Ethernet Adapter #2", ofCard[] = L"Ethernet Controller";
  unicast.Address = {(sockaddr*)&address, sizeof address};
  // WSL's switch, a card with no gateway, and a switch that stands for the machine's own card.
  for (int index = 0; index < 3; index++) {
    list[index].Next = index < 2 ? &list[index + 1] : nullptr;
    list[index].Luid.Info.NetLuidIndex = list[index].IfIndex = index;
    list[index].Luid.Info.IfType = list[index].IfType = IF_TYPE_ETHERNET_CSMACD;
    list[index].Description = index == 1 ? ofCard : ofSwitch;
    list[index].FirstUnicastAddress = &unicast;
  }
  list[2].FirstGatewayAddress = &gateway;
  return 0;
}

#define GetAdaptersAddresses pretended
#include "addresses.cc"

void ncclWin::startWinsock() {}

int main() {
  ifaddrs* list;
  for (ncclWin::ncclWinInterfaces(&list); list; list = list->ifa_next) printf("%s ", list->ifa_name);
}
