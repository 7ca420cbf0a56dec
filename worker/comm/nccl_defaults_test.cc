#include "worker/comm/nccl_defaults.h"

#include <cstdlib>
#include <fstream>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace muster {
namespace {

class NcclDefaults : public testing::Test {
  void SetUp() override {
    unsetenv("NCCL_SOCKET_IFNAME");
    unsetenv("NCCL_RUNTIME_CONNECT");
  }
};

TEST_F(NcclDefaults, NameExactlyTheInterfaceOfThePeerAddress) {
  SetNcclDefaults("127.0.0.1", {});
  EXPECT_STREQ(getenv("NCCL_SOCKET_IFNAME"), "=lo");
  EXPECT_STREQ(getenv("NCCL_RUNTIME_CONNECT"), "0");
}

TEST_F(NcclDefaults, LeaveTheInterfaceOfAHostNameToNccl) {
  SetNcclDefaults("localhost", {});
  EXPECT_EQ(getenv("NCCL_SOCKET_IFNAME"), nullptr);
}

TEST_F(NcclDefaults, KeepTheUsersOwnValues) {
  setenv("NCCL_SOCKET_IFNAME", "ib0", /*replace=*/1);
  setenv("NCCL_RUNTIME_CONNECT", "1", /*replace=*/1);
  SetNcclDefaults("127.0.0.1", {});
  EXPECT_STREQ(getenv("NCCL_SOCKET_IFNAME"), "ib0");
  EXPECT_STREQ(getenv("NCCL_RUNTIME_CONNECT"), "1");
}

TEST_F(NcclDefaults, LeaveToNcclWhatItsFilesSet) {
  const std::string file = testing::TempDir() + "/nccl.conf";
  std::ofstream(file)
      << "#NCCL_RUNTIME_CONNECT=1\nNCCL_RUNTIME_CONNECTS=1\n\nNCCL_SOCKET_IFNAME=ib0";
  SetNcclDefaults("127.0.0.1", {file + ".missing", file});
  EXPECT_EQ(getenv("NCCL_SOCKET_IFNAME"), nullptr);
  EXPECT_STREQ(getenv("NCCL_RUNTIME_CONNECT"), "0");
}

TEST(NcclConfigFiles, AreTheAdministratorsAndTheUsers) {
  setenv("NCCL_CONF_FILE", "own.conf", /*replace=*/1);
  EXPECT_THAT(NcclConfigFiles(), testing::ElementsAre("/etc/nccl.conf", "own.conf"));
  unsetenv("NCCL_CONF_FILE");
  EXPECT_THAT(NcclConfigFiles(),
              testing::ElementsAre("/etc/nccl.conf", testing::EndsWith("/.nccl.conf")));
}

}  // namespace
}  // namespace muster
