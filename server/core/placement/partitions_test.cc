#include "server/core/placement/partitions.h"

#include <numeric>
#include <vector>

#include <gmock/gmock.h>

#include "common/base/random.h"

namespace muster {
namespace {

using Lists = std::vector<std::vector<int>>;

Lists Place(int partitions, const std::vector<int>& devices, const Lists& held, int sharers) {
  stored::v1::Generation generation;
  generation.mutable_spec()->mutable_data()->set_partitions(partitions);
  generation.set_sharers(sharers);
  for (size_t rank = 0; rank < devices.size(); ++rank) {
    auto& member = *generation.add_members();
    member.set_devices(devices[rank]);
    member.mutable_held()->Assign(held[rank].begin(), held[rank].end());
  }
  PlacePartitions(generation);
  Lists placed;
  for (const auto& member : generation.members()) {
    placed.emplace_back(member.partitions().begin(), member.partitions().end());
  }
  return placed;
}

TEST(PlacePartitions, FollowsTheDevices) {
  EXPECT_EQ(Place(7, {2, 1}, {{}, {}}, 2), (Lists{{0, 1, 2, 3, 4}, {5, 6}}));
  EXPECT_EQ(Place(1, {1, 1}, {{}, {}}, 2), (Lists{{0}, {}}));
}

TEST(PlacePartitions, MovesOnlyWhatItMust) {
  EXPECT_EQ(Place(6, {1, 1, 1}, {{}, {0, 1, 2}, {3, 4, 5}}, 3), (Lists{{2, 5}, {0, 1}, {3, 4}}));
  EXPECT_EQ(Place(4, {1, 1, 1}, {{3}, {1}, {0, 2}}, 2), (Lists{{0, 3}, {1, 2}, {}}));
  EXPECT_EQ(Place(4, {1, 1}, {{0, 1, 2}, {2}}, 0), (Lists{{0, 1, 2}, {}}));
}

TEST(PlacePartitions, GivesEachPartitionToOneSharer) {
  Random random(RandomUse::kPass, {6});
  const auto below = [&](int bound) { return static_cast<int>(random.Below(bound)); };
  for (int trial = 0; trial < 500; ++trial) {
    std::vector<int> all(1 + below(20));
    std::iota(all.begin(), all.end(), 0);
    const int partitions = static_cast<int>(all.size());
    const int members = 1 + below(6);
    std::vector<int> devices(members);
    Lists held(members);
    for (int rank = 0; rank < members; ++rank) {
      devices[rank] = 1 + below(3);
      std::ranges::copy_if(all, std::back_inserter(held[rank]), [&](int) { return below(3) == 0; });
    }
    const int sharers = 1 + below(members);
    const Lists placed = Place(partitions, devices, held, sharers);
    std::vector<int> found;
    for (int rank = 0; rank < members; ++rank) {
      EXPECT_TRUE(rank < sharers || placed[rank].empty());
      std::ranges::copy(placed[rank], std::back_inserter(found));
    }
    EXPECT_THAT(found, testing::UnorderedElementsAreArray(all));
  }
}

}  // namespace
}  // namespace muster
