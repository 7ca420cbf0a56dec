#include "common/net/proxy.h"

#include <cstdlib>

#include "common/testing/status_matchers.h"

namespace muster {
namespace {

absl::StatusOr<std::string> Url(const char* target, const char* proxy, const char* exempt = "") {
  unsetenv("https_proxy");
  unsetenv("no_proxy");
  setenv("HTTPS_PROXY", proxy, 1);
  setenv("NO_PROXY", exempt, 1);
  const auto found = ProxyFor(Must(ParseAddress(target)));
  if (!found.ok()) return found.status();
  return found->value_or(Proxy()).url;
}

TEST(Proxy, IsReadAsPeopleWriteIt) {
  EXPECT_EQ(Must(Url("hub:1", "")), "");
  EXPECT_EQ(Must(Url("hub:1", "gate:3128")), "http://gate:3128");
  EXPECT_EQ(Must(Url("hub:1", " HTTP://gate/ ")), "http://gate:80");
  EXPECT_EQ(Must(Url("hub:1", "http://me:p%40ss@[::2]")), "http://me:p%40ss@[::2]:80");
  for (const char* wrong : {"socks5://gate:1", "https://me:word@gate", "gate:port", "me@"}) {
    EXPECT_THAT(Url("hub:1", wrong), FailsWith("HTTPS_PROXY must be http://")) << wrong;
  }
}

TEST(Proxy, InLowerCaseWins) {
  setenv("HTTPS_PROXY", "upper:1", 1);
  setenv("https_proxy", "lower:1", 1);
  EXPECT_EQ(Must(ProxyFor({"hub", 1})).value_or(Proxy()).address.host, "lower");
}

TEST(Proxy, IsPassedByForLoopbackAndExemptHosts) {
  const char* exempt = ".corp.example, Hub,10.16.0.0/12 fd00::/8,s3:9000,*.lab,192.0.2.1";
  for (const char* target :
       {"localhost:1", "127.0.0.9:1", "[::1]:1", "a.corp.example:1", "hub:1", "corp.example:1",
        "10.31.0.1:1", "[fd12::1]:1", "s3:9000", "x.lab:1", "192.0.2.1:1"}) {
    EXPECT_EQ(Must(Url(target, "gate:1", exempt)), "") << target;
  }
  for (const char* target :
       {"github:1", "xcorp.example:1", "10.32.0.1:1", "[fe00::1]:1", "s3:443", "192.0.2.11:1"}) {
    EXPECT_EQ(Must(Url(target, "gate:1", exempt)), "http://gate:1") << target;
  }
  EXPECT_EQ(Must(Url("hub:1", "gate:1", "*")), "");
}

}  // namespace
}  // namespace muster
