// TCP sockets that behave as Linux's do.
#include "descriptors.h"

namespace ncclWin {
namespace {

int adopt(SOCKET handle) {
  if (handle == INVALID_SOCKET) return fail();
  auto socket = std::make_shared<Socket>(handle);
  u_long yes = 1;
  return ioctlsocket(handle, FIONBIO, &yes) == 0 ? add(socket) : fail();
}

bool await(Socket const& socket, short event) {
  WSAPOLLFD polled = {socket.handle, event, 0};
  return WSAPoll(&polled, 1, -1) > 0;
}

// `call` is made again after `event` for as long as it would block, if the socket and the flags allow that.
template <class Call>
int on(int descriptor, Call call, short event = 0, int flags = 0) {
  auto socket = as<Socket>(descriptor);
  if (!socket) return -1;
  bool mayWait = event && socket->blocks && !(flags & MSG_DONTWAIT);
  for (;;) {
    int result = call(socket->handle);
    if (result != SOCKET_ERROR) return result;
    if (!mayWait || WSAGetLastError() != WSAEWOULDBLOCK || !await(*socket, event)) return fail();
  }
}

}  // namespace

void startWinsock() {
  static WSADATA data;
  [[maybe_unused]] static int once = WSAStartup(MAKEWORD(2, 2), &data);
}

extern "C" {

int ncclWinSocket(int family, int type, int protocol) {
  startWinsock();
  return adopt(WSASocketW(family, type, protocol, nullptr, 0, WSA_FLAG_OVERLAPPED | WSA_FLAG_NO_HANDLE_INHERIT));
}

int ncclWinBind(int descriptor, sockaddr const* address, int size) {
  return on(descriptor, [&](SOCKET handle) { return bind(handle, address, size); });
}

int ncclWinListen(int descriptor, int backlog) {
  // Without the hint, Windows cuts the backlog to 200.
  return on(descriptor, [&](SOCKET handle) { return listen(handle, -backlog); });
}

int ncclWinAccept(int descriptor, sockaddr* address, int* size) {
  SOCKET accepted = INVALID_SOCKET;
  auto call = [&](SOCKET handle) {
    accepted = accept(handle, address, size);
    // A guest that has left already is no fault of the listener.
    if (accepted == INVALID_SOCKET && WSAGetLastError() == WSAECONNRESET) WSASetLastError(WSAEWOULDBLOCK);
    return accepted == INVALID_SOCKET ? SOCKET_ERROR : 0;
  };
  return on(descriptor, call, POLLIN) == 0 ? adopt(accepted) : -1;
}

int ncclWinGetOption(int descriptor, int level, int name, void* value, int* size) {
  int result = on(descriptor, [&](SOCKET handle) { return getsockopt(handle, level, name, (char*)value, size); });
  if (result == 0 && level == SOL_SOCKET && name == SO_ERROR) *(int*)value = posixError(*(int*)value);
  return result;
}

int ncclWinSetOption(int descriptor, int level, int name, void const* value, int size) {
  // Windows binds to a port that was just in use anyway. With this option, it would bind to one that still is.
  if (level == SOL_SOCKET && name == SO_REUSEADDR) return 0;
  return on(descriptor, [&](SOCKET handle) { return setsockopt(handle, level, name, (char const*)value, size); });
}

int ncclWinConnect(int descriptor, sockaddr const* address, int size) {
  auto socket = as<Socket>(descriptor);
  if (!socket) return -1;
  if (connect(socket->handle, address, size) == 0) return 0;
  if (WSAGetLastError() != WSAEWOULDBLOCK) return fail();
  if (!socket->blocks) return errno = EINPROGRESS, -1;
  if (!await(*socket, POLLOUT)) return fail();
  int error = 0, errorSize = sizeof error;
  if (ncclWinGetOption(descriptor, SOL_SOCKET, SO_ERROR, &error, &errorSize) != 0) return -1;
  return error == 0 ? 0 : (errno = error, -1);
}

int ncclWinSend(int descriptor, void const* data, int size, int flags) {
  int sent = on(descriptor, [&](SOCKET handle) { return send(handle, (char const*)data, size, 0); }, POLLOUT, flags);
  if (sent < 0 && errno == ECONNRESET) errno = EPIPE;
  return sent;
}

int ncclWinReceive(int descriptor, void* data, int size, int flags) {
  return on(descriptor, [&](SOCKET handle) { return recv(handle, (char*)data, size, 0); }, POLLIN, flags);
}

// Closing the side that receives would reset the connection, and the peer could lose what was sent.
int ncclWinShutDown(int descriptor, int) {
  return on(descriptor, [](SOCKET handle) { return shutdown(handle, SD_SEND); });
}

int ncclWinSocketName(int descriptor, sockaddr* address, int* size) {
  return on(descriptor, [&](SOCKET handle) { return getsockname(handle, address, size); });
}

int ncclWinControl(int descriptor, int command, int flags) {
  auto socket = as<Socket>(descriptor);
  if (!socket) return -1;
  if (command == F_GETFL) return socket->blocks ? 0 : O_NONBLOCK;
  socket->blocks = !(flags & O_NONBLOCK);
  return 0;
}

}  // extern "C"
}  // namespace ncclWin
