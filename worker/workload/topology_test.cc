#include "worker/workload/topology.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

namespace muster {
namespace {

using testing::ElementsAre;

stored::v1::Generation GenerationOf(const std::string& text) {
  stored::v1::Generation generation;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &generation));
  return generation;
}

// Returns the ranks that hold each shard.
std::vector<std::set<int>> Holders(const std::vector<int>& devices, bool redundancy) {
  std::vector<std::set<int>> holders;
  for (const ShardPlace& place :
       PlaceShards(devices, std::vector{Range{0, std::ssize(devices)}}, redundancy)) {
    holders.resize(place.shards);
    holders[place.shard].insert(place.rank);
  }
  return holders;
}

TEST(Placement, ACopyIsNeverOnItsOwnWorker) {
  using Ranks = std::set<int>;
  EXPECT_THAT(Holders({3, 1, 2}, true), ElementsAre(Ranks{0, 3}, Ranks{1, 3}, Ranks{2, 3},
                                                    Ranks{3, 4}, Ranks{4, 0}, Ranks{5, 1}));
  EXPECT_THAT(Holders({2}, true), ElementsAre(Ranks{0}, Ranks{1}));
  EXPECT_THAT(Holders({1, 1}, false), ElementsAre(Ranks{0}, Ranks{1}));
}

TEST(Topology, UnderDdpAnotherGroupTakesThePlaceOfTheCopies) {
  stored::v1::Generation generation = GenerationOf(R"(
      spec { group { sharded { redundancy: 1 } } } sharers: 3 group_sizes: [2, 1]
      members { seat: 1 devices: 1 } members { seat: 2 devices: 1 } members { seat: 3 devices: 1 })");
  const Topology topology(&generation, 3);
  EXPECT_EQ(topology.group(), 1);
  EXPECT_THAT(topology.WantedShards(),
              ElementsAre(ShardPlace{1, 0, 2}, ShardPlace{2, 0, 0}, ShardPlace{2, 1, 1}));
  generation.mutable_spec()->mutable_strategy()->mutable_diloco();
  EXPECT_EQ(std::ranges::count(topology.WantedShards(), true, &ShardPlace::is_copy), 2);
}

TEST(Topology, RanksAreDevicesInOneGroupAndWorkersUnderAveraging) {
  stored::v1::Generation generation = GenerationOf(R"(
      spec { strategy { ddp {} } } donor: 1
      members { seat: 7 devices: 2 behind: true partitions: 0 }
      members { seat: 8 devices: 2 } members { seat: 9 devices: 1 })");
  const Topology topology(&generation, 7);
  EXPECT_EQ(topology.PlanHeal().donor, 2);
  EXPECT_THAT(topology.PlanHeal().behind, ElementsAre(0, 1, 3));
  EXPECT_THAT(topology.PlanHeal().senders, ElementsAre(2, 4));
  EXPECT_THAT(topology.PlanHeal().joiners, ElementsAre(0));
  EXPECT_EQ(topology.busy_devices(), 2);

  generation.mutable_spec()->mutable_strategy()->mutable_diloco();
  EXPECT_EQ(topology.PlanHeal().donor, 1);
  EXPECT_THAT(topology.PlanHeal().behind, ElementsAre(0));
  EXPECT_EQ(topology.busy_devices(), 1);
}

TEST(Topology, OnlyAPartitionThatAnotherWorkerHoldsMoves) {
  const stored::v1::Generation generation = GenerationOf(R"(
      members { seat: 1 held: [0, 1] partitions: [0] }
      members { seat: 2 held: [2] partitions: [1, 2, 3] })");
  const Topology topology(&generation, 2);
  EXPECT_EQ(topology.worker(), 1);
  EXPECT_THAT(topology.MovesToRunners(), ElementsAre(PartitionMove{1, 0, 1}));
  EXPECT_THAT(topology.MovesToFirstWorker(),
              ElementsAre(PartitionMove{1, 1, 0}, PartitionMove{2, 1, 0}, PartitionMove{3, 1, 0}));
}

}  // namespace

}  // namespace muster
