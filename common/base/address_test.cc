#include "common/base/address.h"

#include "common/testing/status_matchers.h"

namespace muster {
namespace {

bool Private(const std::string& text) { return IsLoopback(Must(ParseAddress(text)).host); }

TEST(Address, OnlyLoopbackIsPrivate) {
  for (const char* text : {"127.0.0.1:1", "127.9.9.9:0", "localhost:80", "[::1]:7"})
    EXPECT_TRUE(Private(text)) << text;
  for (const char* text :
       {":1", "0.0.0.0:1", "[::]:1", "127.0.0.1.example:1", "localhost.example:1"}) {
    EXPECT_FALSE(Private(text)) << text;
  }
}

TEST(Address, RefusesWhatIsNotHostAndPort) {
  for (const char* text : {"", "host", "host:", "host:65536", "host:-1", "http://host:1"}) {
    EXPECT_THAT(ParseAddress(text), FailsWith("is not HOST:PORT")) << text;
  }
  EXPECT_EQ(ToString(Must(ParseAddress("[::1]:7"))), "[::1]:7");
}

}  // namespace
}  // namespace muster
