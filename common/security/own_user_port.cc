#include "common/security/own_user_port.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <string>

#include <absl/cleanup/cleanup.h>
#include <absl/time/clock.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "common/net/socket_owner.h"
#include "common/security/server_credentials.h"

namespace muster {
namespace {

constexpr int kOn = 1;
// For when descriptors have run out.
constexpr absl::Duration kPauseAfterError = absl::Milliseconds(20);

// Returns the socket, or minus the error. Fills in the port.
int ListenOn(const std::string& numeric_host, int& port) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(numeric_host.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) {
    return -EINVAL;
  }
  const absl::Cleanup free_found = [&] { freeaddrinfo(found); };
  const int listener = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (listener < 0) return -errno;
  setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &kOn, sizeof(kOn));
  // Both families have the port in the same place.
  sockaddr_in6 bound{};
  socklen_t size = sizeof(bound);
  if (bind(listener, found->ai_addr, found->ai_addrlen) != 0 || listen(listener, SOMAXCONN) != 0 ||
      getsockname(listener, reinterpret_cast<sockaddr*>(&bound), &size) != 0) {
    const int error = errno;
    close(listener);
    return -error;
  }
  port = ntohs(bound.sin6_port);
  return listener;
}

}  // namespace

std::unique_ptr<OwnUserPort> OwnUserPort::Bind(Address& address, const Guard& guard,
                                               grpc::ServerBuilder& builder) {
  std::unique_ptr<OwnUserPort> port(new OwnUserPort());
  const std::vector<std::string> hosts = address.host == "localhost"
                                             ? std::vector<std::string>{"127.0.0.1", "::1"}
                                             : std::vector{address.host};
  for (const std::string& host : hosts) {
    const int listener = ListenOn(host, address.port);
    // A machine may lack one of the two families.
    if (listener == -EADDRINUSE) return nullptr;
    if (listener >= 0) port->sockets_.push_back(listener);
  }
  if (port->sockets_.empty()) return nullptr;
  builder.experimental().AddPassiveListener(MakeServerCredentials(guard), port->for_own_user_);
  builder.experimental().AddPassiveListener(MakeRefusingCredentials(guard), port->for_others_);
  return port;
}

OwnUserPort::~OwnUserPort() {
  for (std::jthread& acceptor : acceptors_) acceptor.request_stop();
  for (const int listener : sockets_) shutdown(listener, SHUT_RDWR);
  acceptors_.clear();
  for (const int listener : sockets_) close(listener);
}

void OwnUserPort::Start() {
  for (const int listener : sockets_) {
    acceptors_.emplace_back(
        [this, listener](const std::stop_token& stop) { Accept(listener, stop); });
  }
}

void OwnUserPort::Accept(int listener, const std::stop_token& stop) const {
  while (!stop.stop_requested()) {
    const int socket = accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket < 0) {
      if (!stop.stop_requested()) absl::SleepFor(kPauseAfterError);
      continue;
    }
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &kOn, sizeof(kOn));
    (IsFromOwnUser(socket) ? for_own_user_ : for_others_)->AcceptConnectedFd(socket).IgnoreError();
  }
}

}  // namespace muster
