#include "worker/comm/group_plan.h"

#include <future>

#include "common/testing/status_matchers.h"
#include "worker/comm/testing/memory_store.h"

namespace muster {
namespace {

using testing::ElementsAre;

TEST(WithPrefix, KeepsTheKeysOfTwoGroupsApart) {
  const auto store = std::make_shared<MemoryStore>(std::stop_token());
  const auto first = WithPrefix(store, "a/");
  const auto second = WithPrefix(first, "b/");
  ASSERT_THAT(first->Set("id", "one"), IsOk());
  ASSERT_THAT(second->Set("id", "two"), IsOk());
  EXPECT_EQ(Must(first->Get("id")), "one");
  EXPECT_EQ(Must(second->Get("id")), "two");
  EXPECT_EQ(Must(store->Get("a/b/id")), "two");
}

TEST(WithPrefix, LetsGroupsOfDifferentSizesGatherUnderOneKey) {
  const auto store = std::make_shared<MemoryStore>(std::stop_token());
  auto peer = std::async(std::launch::async,
                         [&] { return WithPrefix(store, "pair/")->AllGather("key", 1, 2, "y"); });
  EXPECT_THAT(Must(WithPrefix(store, "alone/")->AllGather("key", 0, 1, "z")), ElementsAre("z"));
  EXPECT_THAT(Must(WithPrefix(store, "pair/")->AllGather("key", 0, 2, "x")), ElementsAre("x", "y"));
  EXPECT_THAT(Must(peer.get()), ElementsAre("x", "y"));
}

}  // namespace
}  // namespace muster
