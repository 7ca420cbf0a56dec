#include "server/core/placement/groups.h"

#include <string>
#include <vector>

#include <absl/strings/str_split.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "server/core/placement/partitions.h"

namespace muster {
namespace {

// Workers are named by a machine's letter and a digit. They keep their seats from call to call.
class Groups : public testing::Test {
 protected:
  // Returns the workers group by group, as in "a1 a2|b1".
  std::string Arrange(const std::string& workers, int size, int least = 1) {
    generation.Clear();
    generation.mutable_spec()->mutable_group()->set_workers(size);
    for (const std::string_view name : absl::StrSplit(workers, ' ')) {
      Seat& seat = roster[std::string(name)];
      seat.stored.set_machine(name.substr(0, 1));
      seat.report.set_least_workers(least);
      generation.add_members()->set_worker(name);
    }
    generation.set_sharers(generation.members_size());
    generation.set_donor(0);
    ArrangeGroups(roster, generation);
    EXPECT_EQ(generation.members(generation.donor()).worker(), workers.substr(0, 2));
    std::string text;
    auto member = generation.members().begin();
    for (const int members : generation.group_sizes()) {
      for (int index = 0; index < members; ++index)
        text += (index > 0 ? " " : "|") + member++->worker();
    }
    return text.substr(1);
  }

  Roster roster;
  stored::v1::Generation generation;
};

TEST_F(Groups, WorkersOfOneMachineGoTogether) {
  EXPECT_EQ(Arrange("b1 a1 b2 a2 a3 b3", 2), "a1 a2|b1 b2|b3 a3");
}

TEST_F(Groups, AMixedGroupPartsOnceItsMachinesHaveEnough) {
  EXPECT_EQ(Arrange("a1 b1", 2), "a1 b1");
  EXPECT_EQ(Arrange("a1 a2 b1 b2", 2), "a1 a2|b1 b2");
}

TEST_F(Groups, AWholeGroupStaysAndAShortOneIsFilled) {
  EXPECT_EQ(Arrange("a1 a2 a3 a4", 2), "a1 a2|a3 a4");
  EXPECT_EQ(Arrange("a1 a3 a4", 2), "a3 a4|a1");
  EXPECT_EQ(Arrange("a0 a1 a3 a4", 2), "a3 a4|a1 a0");
}

TEST_F(Groups, ShortGroupsOfSeveralMachinesDoNotMix) {
  EXPECT_EQ(Arrange("a1 b1 c1 x1 y1 z1", 3), "a1 b1 c1|x1 y1 z1");
  EXPECT_EQ(Arrange("a1 c1 x1 z1", 3), "a1 c1|x1 z1");
  EXPECT_EQ(Arrange("a1 c1 x1 x2 z1", 3), "a1 c1|x1 z1 x2");
}

TEST_F(Groups, AGroupThatIsTooSmallForItsShardsJoinsAnother) {
  EXPECT_EQ(Arrange("a1 a2 b1", 2, /*least=*/2), "a1 a2 b1");
}

TEST_F(Groups, AllMembersOfAGroupRunItsPartitions) {
  Arrange("a1 a2 b1", 2);
  generation.mutable_spec()->mutable_data()->set_partitions(3);
  generation.mutable_members(1)->add_held(2);
  PlacePartitions(generation);
  EXPECT_THAT(generation.members(0).partitions(), testing::ElementsAre(0, 2));
  EXPECT_THAT(generation.members(1).partitions(), testing::ElementsAre(0, 2));
  EXPECT_THAT(generation.members(2).partitions(), testing::ElementsAre(1));
}

}  // namespace

}  // namespace muster
