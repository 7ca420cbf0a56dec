#include "worker/comm/gloo/gloo_address.h"

#include <sys/socket.h>

#include <cstring>
#include <vector>

#include <gtest/gtest.h>
#include <netinet/in.h>

namespace muster {
namespace {

// A record as Gloo writes it, whose socket address is followed by `padding`.
std::string GlooRecord(const std::string& host, const std::string& address, char padding,
                       const std::vector<int64_t>& peers) {
  std::string record;
  const auto add = [&](int64_t number) {
    record.append(reinterpret_cast<const char*>(&number), sizeof(number));
  };
  add(std::ssize(host));
  record += host;
  add(136);
  record += address + std::string(128 - address.size(), padding);
  add(-1);
  for (const int64_t peer : peers) add(peer);
  return record;
}

std::string SocketAddress(sa_family_t family, const std::string& rest) {
  return std::string(reinterpret_cast<const char*>(&family), sizeof(family)) + rest;
}

TEST(GlooRecord, KeepsOnlyTheAddressAndThePort) {
  for (const auto& [family, rest] :
       {std::pair<sa_family_t, std::string>{AF_INET, "pt1234"},
        std::pair<sa_family_t, std::string>{AF_INET6, "ptflow0123456789abcdefzone"}}) {
    const std::string address = SocketAddress(family, rest);
    EXPECT_EQ(ShortenGlooRecord(GlooRecord("node-7", address, 'x', {0, 1, 2}), 3), rest);
    EXPECT_EQ(RestoreGlooRecord(rest, 3), GlooRecord("", address, 0, {0, 1, 2}));
  }
}

TEST(GlooRecord, TravelsWholeInAnyOtherLayout) {
  const std::string address = SocketAddress(AF_INET, "pt1234");
  for (const std::string& record :
       {GlooRecord("node", address, 0, {1, 2, 3}), GlooRecord("node", address, 0, {}),
        GlooRecord("node", SocketAddress(AF_UNIX, "path"), 0, {0, 1, 2}),
        "version 2" + GlooRecord("node", address, 0, {0, 1, 2})}) {
    EXPECT_EQ(RestoreGlooRecord(ShortenGlooRecord(record, 3), 3), record);
  }
}

}  // namespace
}  // namespace muster
