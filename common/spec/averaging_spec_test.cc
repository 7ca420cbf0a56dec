#include <string>

#include <gmock/gmock.h>

#include "common/spec/job_spec.h"
#include "common/testing/spec_matchers.h"
#include "common/testing/status_matchers.h"

namespace muster {
namespace {

constexpr const char* kShared = "data { train: '/a.csv' } ";
constexpr const char* kPrivate = "data { private { name: 'rows' sites: ['a', 'b'] } } ";

absl::StatusOr<v1::JobSpec> Resolve(const std::string& more, const std::string& data = kShared) {
  v1::JobSpec spec = SpecOf(data + R"(name: "a" model { linear {} } loss: MSE output: "/out"
                                      strategy { local_sgd {} })");
  spec.MergeFrom(SpecOf(more));
  return ResolveSpec(spec);
}

TEST(AveragingSpec, LeavesThePartitionsOpenUnlessSomethingFixesThem) {
  const v1::JobSpec spec = Must(Resolve("strategy { elastic {} } max_rounds: 3"));
  EXPECT_FALSE(spec.data().has_partitions() || spec.strategy().elastic().has_alpha());
  EXPECT_FALSE(spec.has_epochs());
  EXPECT_THAT(Must(ResolveSpec(spec)), IsSpec(spec));
  const v1::JobSpec listed =
      Must(Resolve("strategy { elastic {} } period { per_partition { steps: [1, 2, 3] } }"));
  EXPECT_EQ(listed.data().partitions(), 3);
  EXPECT_DOUBLE_EQ(listed.strategy().elastic().alpha(), 0.3);
}

TEST(AveragingSpec, SitesDecideThePartitionsAndTheWorkers) {
  const v1::JobSpec spec = Must(Resolve("", kPrivate));
  EXPECT_EQ(spec.data().partitions(), 2);
  EXPECT_EQ(spec.transport(), v1::RELAY);
  EXPECT_EQ(spec.workers().min(), spec.data().private_().sites_size());
  EXPECT_EQ(spec.workers().max(), 2);
  EXPECT_TRUE(spec.data().private_().await_sites());
  EXPECT_THAT(Must(ResolveSpec(spec)), IsSpec(spec));
  EXPECT_FALSE(Must(Resolve("workers { min: 1 }", kPrivate)).data().private_().await_sites());
}

TEST(AveragingSpec, RefusesWhatCannotWork) {
  for (const auto& [more, message] : std::vector<std::pair<std::string, std::string>>{
           {"strategy { elastic { alpha: 0.5 } } data { partitions: 3 }", "which is 0.5 for 3"},
           {"strategy { elastic { alpha: 0.5 } } workers { min: 4 }", "which is 0.4 for 4"},
           {"strategy { fednova {} }", "strategy.fednova: is defined for SGD only"},
           {"strategy { fedprox {} } optimizer { adam {} }", "strategy.fedprox: is defined"},
           {"strategy { fednova {} } optimizer { sgd { momentum: 0.5 nesterov: true } }",
            "nesterov"},
           {"strategy { fednova { mu: 3 } } optimizer { learning_rate: 0.5 sgd {} }", "at most 1"},
           {"strategy { slowmo { momentum: 1 } }", "strategy.slowmo.momentum: 1 must"},
           {"strategy { overlap { alpha: 0 } }", "strategy.overlap.alpha: 0 must"},
           {"strategy { diloco { alpha: 0.5 } }", "needs at least 2 fragments"},
           {"strategy { diloco { fragments: 2 } } participation: 0.5", "participation: cannot"},
           {"period { steps: 0 }", "period.steps: 0"},
           {"period { seconds: 0 }", "period.seconds: 0"},
           {"period { local_epochs: 0 }", "period.local_epochs: 0"},
           {"period { adaptive { initial_steps: 0 } }", "initial_steps: 0"},
           {"period { per_partition { steps: [1, 0] } }", "per_partition.steps: 0"},
           {"period { per_partition { steps: 1 } } data { partitions: 2 }", "has 1 entries"},
           {"participation: 1.5", "participation: 1.5"},
           {"precision: INT8", "precision: int8"},
           {"max_rounds: 2 optimizer { schedule { cosine {} } }", "cosine.total_steps"},
           {"max_rounds: 2 optimizer { schedule { wsd { decay_steps: 1 } } }", "wsd: needs"},
           {"max_rounds: 2 optimizer { schedule { warmup_fraction: 0.1 } }", "fraction: needs"},
           {"optimizer { muon {} } period { warmup_steps: 2 }", "with optimizer.muon"},
           {"strategy { ddp {} } period { steps: 8 }", "period: is for averaging"},
           {"strategy { sharded {} } transport: RELAY", "transport: is for averaging"},
           {"strategy { ddp {} } compression: INT8", "compression: is for averaging"}}) {
    EXPECT_THAT(Resolve(more), FailsWith(message)) << more;
  }
  for (const auto& [more, message] : std::vector<std::pair<std::string, std::string>>{
           {"strategy { ddp {} }", "data.private: is for averaging"},
           {"data { train: '/a.csv' }", "takes the place of data.train"},
           {"data { private { sites: 'a' } }", "listed twice"},
           {"data { private { sites: 'a b' } }", "data.private.sites: a worker's name"},
           {"loss: CROSS_ENTROPY", "data.classes: is required"},
           {"workers { min: 3 }", "more than the 2 sites"},
           {"record_order: true", "record_order: cannot"}}) {
    EXPECT_THAT(Resolve(more, kPrivate), FailsWith(message)) << more;
  }
}

}  // namespace
}  // namespace muster
