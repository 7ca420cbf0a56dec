#include "common/net/socket_owner.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <string>
#include <utility>

#include <gtest/gtest.h>
#include <netinet/in.h>

namespace muster {
namespace {

// Binds or connects. Returns -1 if that fails.
int Open(const char* host, int port, decltype(connect) attach) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host, std::to_string(port).c_str(), &hints, &found) != 0) return -1;
  const int end = socket(found->ai_family, SOCK_STREAM, 0);
  const bool attached = end >= 0 && attach(end, found->ai_addr, found->ai_addrlen) == 0;
  freeaddrinfo(found);
  return attached ? end : -1;
}

using SocketOwnerTest = testing::TestWithParam<std::pair<const char*, const char*>>;

TEST_P(SocketOwnerTest, IsKnownOnlyWhileItsEndIsOpen) {
  const int listener = Open(GetParam().first, 0, bind);
  sockaddr_in6 bound{};
  socklen_t size = sizeof(bound);
  const bool listens = listener >= 0 && listen(listener, 1) == 0 &&
                       getsockname(listener, reinterpret_cast<sockaddr*>(&bound), &size) == 0;
  const int client = listens ? Open(GetParam().second, ntohs(bound.sin6_port), connect) : -1;
  if (client < 0) GTEST_SKIP() << "this machine lacks that family of addresses";
  const int served = accept(listener, nullptr, nullptr);

  shutdown(client, SHUT_WR);
  EXPECT_EQ(PeerUserByProc(served), geteuid());
  EXPECT_EQ(PeerUserByNetlink(served).value_or(geteuid()), geteuid());
  EXPECT_TRUE(IsFromOwnUser(served));
  // The kernel then shows it as root's.
  close(client);
  EXPECT_EQ(PeerUserByProc(served), std::nullopt);
  EXPECT_EQ(PeerUserByNetlink(served), std::nullopt);
  EXPECT_FALSE(IsFromOwnUser(served));
  close(served);
  close(listener);
}

INSTANTIATE_TEST_SUITE_P(Families, SocketOwnerTest,
                         testing::Values(std::pair{"127.0.0.1", "127.0.0.1"},
                                         std::pair{"::1", "::1"},
                                         std::pair{"127.0.0.2", "::ffff:127.0.0.2"}));

}  // namespace
}  // namespace muster
