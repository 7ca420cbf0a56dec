#include "worker/state/heal.h"

#include <deque>
#include <set>
#include <thread>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/testing/status_matchers.h"
#include "worker/comm/gloo/cpu_group.h"
#include "worker/comm/testing/memory_store.h"

namespace muster::heal_test {
namespace {

using testing::ElementsAre;

// Each of four workers starts with its rank in every element, which then tells who has sent it.
class Healing : public testing::Test {
 protected:
  void Run(const HealPlan& plan, const std::set<int>& with_frozen) {
    const auto store = std::make_shared<MemoryStore>(std::stop_token());
    std::vector<std::unique_ptr<Group>> groups(4);
    std::vector<std::jthread> threads;
    states.clear();
    for (int rank = 0; rank < 4; ++rank) {
      TrainingState& state = states.emplace_back(&layout, at::kCPU, /*slots=*/1);
      for (const auto& [name, tensor] : state.tensors()) tensor.fill_(rank);
      threads.emplace_back([&, rank] {
        groups[rank] = Must(ConnectCpuGroup({{1, 1, 1, 1}, rank, "127.0.0.1", store}));
        HealPlan own = plan;
        own.has_frozen = with_frozen.contains(rank);
        EXPECT_THAT(Heal({groups[rank]->device(0), at::kCPU}, own, state,
                         AllocateScratch(state, at::kCPU), [] {}),
                    IsOk());
      });
    }
  }

  std::set<float> SendersOf(int rank, const std::string& name) const {
    const at::Tensor& tensor = states[rank].tensors().at(name);
    return {tensor.const_data_ptr<float>(), tensor.const_data_ptr<float>() + tensor.numel()};
  }

  const Graph graph{
      .tensors = {{{"trained"}, {1024}}, {{"frozen"}, {1024}, at::kFloat, TensorRole::kFixed}},
      .layers = {{.tensors = {0, 1}}}};
  const FlatLayout layout{&graph, {}};
  std::deque<TrainingState> states;
};

TEST_F(Healing, JoinersDrawFromAllPeersAndGetOnlyTheFrozenWeightsThatTheyLack) {
  Run({.donor = 2, .behind = {1, 3}, .senders = {0, 2}, .joiners = {1, 3}}, {0, 1, 2});
  EXPECT_THAT(SendersOf(1, "trained"), ElementsAre(0, 2));
  EXPECT_THAT(SendersOf(3, "trained"), ElementsAre(0, 2));
  EXPECT_THAT(SendersOf(1, "frozen"), ElementsAre(1));
  EXPECT_THAT(SendersOf(3, "frozen"), ElementsAre(0, 2));
  EXPECT_THAT(SendersOf(0, "trained"), ElementsAre(0));
}

TEST_F(Healing, ABroadcastLeavesTheFrozenWeightsOfThoseThatHaveThem) {
  Run({.donor = 2, .behind = {0, 1, 3}}, {0, 2, 3});
  EXPECT_THAT(SendersOf(0, "trained"), ElementsAre(2));
  EXPECT_THAT(SendersOf(0, "frozen"), ElementsAre(0));
  EXPECT_THAT(SendersOf(1, "frozen"), ElementsAre(2));
}

}  // namespace
}  // namespace muster::heal_test
