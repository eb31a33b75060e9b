#include "model/backends/sockets.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <functional>
#include <memory>

#include "model/env/error.h"
#include "model/os/exec.h"
#include "model/text/words.h"

namespace derail {
namespace {

/// A socket for the first address of `host` for which `prepare` succeeds.
Descriptor open_socket(const char* verb, const std::string& host, std::uint16_t port, int type,
                       const std::function<bool(int socket, const addrinfo& address)>& prepare) {
  const addrinfo hints{.ai_socktype = type};
  addrinfo* found = nullptr;
  // localhost may resolve to both families, and every rank must pick the same.
  const std::string name = host == "localhost" ? "127.0.0.1" : host;
  if (const int code = ::getaddrinfo(name.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    throw Error(fmt::format("cannot {} {}: {}", verb, shortened(host), ::gai_strerror(code)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> addresses(found, ::freeaddrinfo);
  int error = 0;
  for (const addrinfo* address = found; address != nullptr; address = address->ai_next) {
    Descriptor socket(::socket(address->ai_family, type | SOCK_CLOEXEC, 0));
    if (socket.get() >= 0 && prepare(socket.get(), *address)) return socket;
    error = errno;
  }
  throw Error(fmt::format("cannot {} {}: {}", verb, shortened(host), error_text(error)));
}

struct OwnName {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
};

OwnName name_of(const Descriptor& socket) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  OwnName name;
  if (::getsockname(socket.get(), address, &size) != 0 ||
      ::getnameinfo(address, size, name.host.data(), name.host.size(), name.port.data(),
                    name.port.size(), NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    throw Error(fmt::format("cannot read the address of a socket: {}", error_text(errno)));
  }
  return name;
}

}  // namespace

bool is_loopback(const std::string& host) {
  in_addr address{};
  if (::inet_pton(AF_INET, host.c_str(), &address) == 1) {
    return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  return host == "localhost" || host == "::1";
}

Descriptor listen_on(const std::string& host, std::uint16_t port) {
  return open_socket("listen on", host, port, SOCK_STREAM, [](int socket, const addrinfo& address) {
    // A restart must not wait for the last run's connections to time out.
    const int yes = 1;
    return ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) == 0 &&
           ::bind(socket, address.ai_addr, address.ai_addrlen) == 0 &&
           ::listen(socket, SOMAXCONN) == 0;
  });
}

std::uint16_t port_of(const Descriptor& socket) {
  return static_cast<std::uint16_t>(std::stoi(name_of(socket).port.data()));
}

std::string local_address_toward(const std::string& host) {
  // Connecting a datagram socket only looks up the route, so any port will do.
  const Descriptor socket =
      open_socket("reach", host, /*port=*/1, SOCK_DGRAM, [](int number, const addrinfo& address) {
        return ::connect(number, address.ai_addr, address.ai_addrlen) == 0;
      });
  return name_of(socket).host.data();
}

}  // namespace derail
