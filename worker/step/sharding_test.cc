#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/base/random.h"
#include "worker/state/shard_layout.h"
#include "worker/step/gather_plan.h"

namespace muster {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// A layer for each size, with one parameter.
Graph Chain(const std::vector<int64_t>& sizes) {
  Graph graph;
  for (const int64_t size : sizes) {
    graph.layers.push_back({.tensors = {static_cast<int>(graph.tensors.size())}});
    graph.tensors.push_back({.names = {std::to_string(graph.tensors.size())}, .shape = {size}});
  }
  return graph;
}

TEST(ShardLayout, ShardsTileEveryLayer) {
  Random random(RandomUse::kPass, {2});
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<int64_t> sizes(1 + random.Below(4));
    for (int64_t& size : sizes) size = static_cast<int64_t>(random.Below(400));
    const Graph graph = Chain(sizes);
    const FlatLayout flat(&graph, {});
    const ShardLayout layout(&flat, 1 + static_cast<int>(random.Below(9)));
    int64_t end = 0;
    for (int layer = 0; layer < layout.layers(); ++layer) {
      for (int shard = 0; shard < layout.shards(); ++shard) {
        const Range owned = layout.Owned(layer, shard);
        ASSERT_EQ(owned.begin, std::exchange(end, owned.end));
        EXPECT_EQ(layout.Locate(layer, shard, owned).begin, layout.Block(layer).begin);
        EXPECT_LE(owned.size(), layout.Block(layer).size());
      }
      EXPECT_LT(layout.Block(layer).size(), sizes[layer] / layout.shards() + 2 * kLineFloats);
    }
    EXPECT_EQ(end, flat.size());
  }
}

TEST(GatherPlans, LayersAreFreedAfterUseExceptAtTheTurnAndWhileTied) {
  Graph graph = Chain({8, 8, 8, 8, 8});
  graph.layers.back().tensors.push_back(0);
  const FlatLayout layout(&graph, {});
  const std::vector<GatherPlan> plans = PlanGathers({&layout}, graph, /*backward=*/true);
  const auto when = [&](std::vector<int> GatherPlan::* list, int layer) {
    std::vector<size_t> times;
    for (size_t time = 0; time < plans.size(); ++time) {
      if (std::ranges::count(plans[time].*list, layer) > 0) times.push_back(time);
    }
    return times;
  };
  EXPECT_THAT(when(&GatherPlan::needs, 0), ElementsAre(0));
  EXPECT_THAT(when(&GatherPlan::frees, 0), ElementsAre(9));
  EXPECT_THAT(when(&GatherPlan::needs, 2), ElementsAre(2, 7));
  EXPECT_THAT(when(&GatherPlan::frees, 2), ElementsAre(2, 7));
  EXPECT_THAT(when(&GatherPlan::needs, 3), ElementsAre(3));
  EXPECT_THAT(when(&GatherPlan::frees, 3), ElementsAre(6));
  EXPECT_THAT(plans[5].needs, IsEmpty());
}

}  // namespace
}  // namespace muster
