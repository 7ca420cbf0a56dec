#include "common/machine/cgroup.h"

#include <fstream>
#include <map>
#include <string>

#include <gtest/gtest.h>

#include "common/testing/scratch.h"

namespace muster {
namespace {

constexpr const char* kVersion2Mount =
    "24 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
    "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";

// `files` are named from /sys/fs/cgroup.
std::filesystem::path Machine(const std::string& groups, const std::string& mounts,
                              const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = ScratchFolder();
  const auto write = [&](const std::string& name, const std::string& text) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << "\n";
  };
  write("proc/self/cgroup", groups);
  write("proc/self/mountinfo", mounts);
  for (const auto& [name, text] : files) write("sys/fs/cgroup/" + name, text);
  return root;
}

TEST(Cgroup, ReadsAContainerWithItsOwnNamespace) {
  const auto root =
      Machine("0::/", kVersion2Mount, {{"cpu.max", "250000 100000"}, {"memory.max", "8589934592"}});
  EXPECT_EQ(CgroupCpuLimit(root), 2.5);
  EXPECT_EQ(CgroupMemoryLimit(root), int64_t{8} << 30);
}

TEST(Cgroup, TakesTheTightestOfNestedGroupsAndIgnoresOthers) {
  const auto root = Machine("0::/pods/a:b/worker", kVersion2Mount,
                            {{"pods/cpu.max", "800000 100000"},
                             {"pods/a:b/cpu.max", "150000 50000"},
                             {"pods/a:b/worker/cpu.max", "max 100000"},
                             {"pods/other/cpu.max", "10000 100000"},
                             {"pods/memory.max", "9000"},
                             {"pods/a:b/memory.max", "max"},
                             {"pods/a:b/worker/memory.max", "4000"}});
  EXPECT_EQ(CgroupCpuLimit(root), 3);
  EXPECT_EQ(CgroupMemoryLimit(root), 4000);
}

TEST(Cgroup, ReadsVersion1BesideAnUnusedVersion2) {
  const auto root = Machine("5:cpuset:/\n4:cpu,cpuacct:/a/b\n3:memory:/m\n0::/",
                            "31 30 0:1 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
                            "32 30 0:2 / /sys/fs/cgroup/time rw - cgroup cgroup rw,cpu,cpuacct\n"
                            "33 30 0:3 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
                            "34 30 0:4 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw",
                            {{"time/a/cpu.cfs_quota_us", "50000"},
                             {"time/a/cpu.cfs_period_us", "100000"},
                             {"time/a/b/cpu.cfs_quota_us", "-1"},
                             {"time/a/b/cpu.cfs_period_us", "100000"},
                             {"memory/memory.limit_in_bytes", "9223372036854771712"},
                             {"memory/m/memory.limit_in_bytes", "4000"}});
  EXPECT_EQ(CgroupCpuLimit(root), 0.5);
  EXPECT_EQ(CgroupMemoryLimit(root), 4000);
}

TEST(Cgroup, CountsFromTheGroupAtWhichTheMountBegins) {
  const auto root = Machine("4:cpu:/docker/my box/inner",
                            "32 30 0:2 /docker/my\\040box /sys/fs/cgroup/cpu ro - cgroup x rw,cpu",
                            {{"cpu/cpu.cfs_quota_us", "400000"},
                             {"cpu/cpu.cfs_period_us", "100000"},
                             {"cpu/inner/cpu.cfs_quota_us", "200000"},
                             {"cpu/inner/cpu.cfs_period_us", "100000"}});
  EXPECT_EQ(CgroupCpuLimit(root), 2);
}

TEST(Cgroup, IgnoresAMountThatDoesNotHoldTheProcess) {
  const auto root = Machine("0::/../elsewhere", kVersion2Mount, {{"cpu.max", "100000 100000"}});
  EXPECT_EQ(CgroupCpuLimit(root), std::nullopt);
}

TEST(Cgroup, FindsNoLimitWhereNoneIsSetOrCanBeRead) {
  for (const auto& root :
       {Machine("0::/", kVersion2Mount, {{"cpu.max", "max 100000"}, {"memory.max", "max"}}),
        Machine("0::/", "- cgroup2\n\n1 2 3 / /sys/fs/cgroup - cgroup2", {{"cpu.max", "1 1"}}),
        std::filesystem::path(ScratchFolder())}) {
    EXPECT_EQ(CgroupCpuLimit(root), std::nullopt);
    EXPECT_EQ(CgroupMemoryLimit(root), std::nullopt);
  }
}

}  // namespace
}  // namespace muster
