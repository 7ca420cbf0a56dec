#include "common/spec/job_spec.h"

#include <string>
#include <utility>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/testing/spec_matchers.h"
#include "common/testing/status_matchers.h"

namespace muster {
namespace {

using testing::ElementsAre;

// The least that resolves, with `more` merged in.
v1::JobSpec Minimal(const std::string& more = "") {
  v1::JobSpec spec = SpecOf(R"(name: "a" model { linear {} } loss: MSE data { train: "/a.csv" }
                               output: "/out")");
  spec.MergeFrom(SpecOf(more));
  return spec;
}

v1::JobSpec Resolved(const std::string& more) { return Must(ResolveSpec(Minimal(more))); }

TEST(ResolveSpec, ChecksMuonAndTheEndsOfSchedules) {
  EXPECT_THAT(Resolved("optimizer { muon {} }"), IsSpec(Resolved(R"(optimizer { muon {
      momentum: 0.95 nesterov: true weight_decay: 0.1 adamw { weight_decay: 0.01 } } })")));
  for (const auto& [fields, message] : std::vector<std::pair<std::string, std::string>>{
           {"muon { momentum: 1 }", "optimizer.muon.momentum: 1 must"},
           {"muon { adamw { beta2: 1 } }", "optimizer.muon.adamw.beta2: 1 must"},
           {"muon { adamw { legacy: true } }", "optimizer.muon.adamw.legacy"},
           {"schedule { wsd {} }", "wsd.decay_steps: is required"},
           {"schedule { warmup_fraction: 1 }", "warmup_fraction: 1 must"},
           {"schedule { warmup_fraction: 0.1 warmup_steps: 2 }", "remove one of them"},
           {"schedule { cooldown {} }", "cooldown.steps: 0"}}) {
    EXPECT_THAT(ResolveSpec(Minimal("optimizer { " + fields + " }")), FailsWith(message));
  }
}

TEST(ResolveSpec, FillsInTheDefaults) {
  EXPECT_THAT(Resolved(""), IsSpec(Minimal(R"(
      data { partitions: 1 } batch_size: 32 epochs: 1
      optimizer { learning_rate: 0.001
                  adamw { beta1: 0.9 beta2: 0.999 epsilon: 1e-8 weight_decay: 0.01 } }
      strategy { ddp {} } ordering { reshuffle {} } workers { min: 1 max: 1 }
      checkpoint { every_steps: 1000 every_seconds: 600 keep: 3 }
      log_every: 10 max_skipped_steps: 10 max_crashes: 3)")));
}

TEST(ResolveSpec, DefaultsFollowOtherFields) {
  EXPECT_FALSE(Resolved("max_steps: 5").has_epochs());
  EXPECT_EQ(Resolved("workers { min: 3 }").workers().max(), 3);
  EXPECT_EQ(Resolved("workers { max: 3 }").workers().min(), 1);
  EXPECT_EQ(Resolved("data { train: '/b' partition_by_file: true }").data().partitions(), 2);
  EXPECT_EQ(Resolved("optimizer { adamw { legacy: true } }").optimizer().adamw().weight_decay(), 0);
  EXPECT_EQ(Resolved("optimizer { adam {} }").optimizer().adam().weight_decay(), 0);
  EXPECT_TRUE(Resolved("optimizer { sgd {} }").optimizer().sgd().has_momentum());
}

TEST(ResolveSpec, KeepsZerosThatMeanSomething) {
  const v1::JobSpec spec = Resolved(R"(checkpoint { every_steps: 0 }
      optimizer { learning_rate: 0 adamw { beta1: 0 weight_decay: 0 } })");
  EXPECT_EQ(spec.checkpoint().every_steps(), 0);
  EXPECT_EQ(spec.optimizer().learning_rate(), 0);
  EXPECT_EQ(spec.optimizer().adamw().beta1(), 0);
  EXPECT_EQ(spec.optimizer().adamw().weight_decay(), 0);
}

TEST(ResolveSpec, ResolvingTwiceChangesNothing) {
  for (const char* more :
       {"", "max_steps: 3 optimizer { sgd { momentum: 0.9 nesterov: true } }",
        "data { train: '/b' partition_by_file: true csv { delimiter: 'tab' } }",
        "batch_size: 7 data { partitions: 4 }", "batch_size: 16777216 workers { min: 10000 }"}) {
    EXPECT_THAT(Must(ResolveSpec(Resolved(more))), IsSpec(Resolved(more)));
  }
}

TEST(ResolveSpec, SpellsOutATabDelimiter) {
  for (const std::string tab : {"tab", "TAB", "\\t", "\\\\t"}) {
    EXPECT_EQ(Resolved("data { csv { delimiter: '" + tab + "' } }").data().csv().delimiter(), "\t");
  }
}

TEST(ResolveSpec, NamesWhatIsMissing) {
  for (const std::string name : {"name", "model", "loss", "data", "output"}) {
    v1::JobSpec spec = Minimal();
    v1::JobSpec::GetReflection()->ClearField(&spec,
                                             v1::JobSpec::descriptor()->FindFieldByName(name));
    EXPECT_THAT(ResolveSpec(spec),
                FailsWith((name == "data" ? "data.train" : name) + ": is required"));
  }
}

TEST(ResolveSpec, NamesTheFieldAndValueThatAreWrong) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"name: 'my job'", R"(try "my-job")"},
      {"name: '..'", R"(name: ".." must)"},
      {"name: '" + std::string(64, 'a') + "'", "at most 63"},
      {"loss: 77", "loss: 77 is not a known value; use cross_entropy, mse, binary"},
      {"model { mlp {} }", "model.mlp.hidden: needs at least one"},
      {"model { mlp { hidden: [4, 0] } }", "model.mlp.hidden: 0 must be from 1"},
      {"model { mlp { hidden: 2000000 } }", "model.mlp.hidden: 2000000"},
      {"model { initial_weights: 'https://a/b' }",
       "model.initial_weights: a URL must start with s3://"},
      {"data { train: '' }", "data.train: a path is empty"},
      {"data { train: 'data\\train.csv' }", "has a control character"},
      {"data { validation: 's3://a/b?c=d' }",
       "data.validation: an address must be s3://BUCKET/KEY"},
      {"data { label: 'a\\0b' }", R"(data.label: "a\000b" has a NUL)"},
      {"data { label: 'y' exclude: 'y' }", R"(data.exclude: "y" is the label)"},
      {"data { validation: '/v' validation_fraction: 0.1 }", "remove one of them"},
      {"data { validation_fraction: 0 }", "data.validation_fraction: 0 must"},
      {"data { validation_fraction: 10 }", "data.validation_fraction: 10 must"},
      {"data { validation_fraction: nan }", "data.validation_fraction: nan is not a finite"},
      {"data { partitions: 0 }", "data.partitions: 0"},
      {"data { partitions: 2 partition_by_file: true }", "not the number of training files, 1"},
      {"data { classes: 3 }", "data.classes: applies only"},
      {"loss: CROSS_ENTROPY data { classes: 1 }", "data.classes: 1"},
      {"data { csv { delimiter: ';;' } }", "data.csv.delimiter"},
      {"data { csv { delimiter: '\"' } }", "data.csv.delimiter"},
      {"data { csv { decimal: ';' } }", "data.csv.decimal"},
      {"data { csv { skip_rows: -1 } }", "data.csv.skip_rows: -1"},
      {"batch_size: 0", "batch_size: 0"},
      {"batch_size: 16777217", "batch_size: 16777217"},
      {"batch_size: 3 data { partitions: 4 }", "use at least 4"},
      {"micro_batch_size: 0", "micro_batch_size: 0"},
      {"epochs: 0", "epochs: 0"},
      {"max_steps: -1", "max_steps: -1"},
      {"max_skipped_steps: 0", "max_skipped_steps: 0"},
      {"log_every: 0", "log_every: 0"},
      {"optimizer { learning_rate: -0.1 }", "optimizer.learning_rate: -0.1"},
      {"optimizer { learning_rate: inf }", "optimizer.learning_rate: inf"},
      {"optimizer { learning_rate: 1e300 }", "optimizer.learning_rate: 1e+300"},
      {"optimizer { sgd { nesterov: true } }", "optimizer.sgd.nesterov: needs a momentum"},
      {"optimizer { sgd { momentum: 9 } }", "optimizer.sgd.momentum: 9"},
      {"optimizer { adam { beta2: 1 } }", "optimizer.adam.beta2: 1"},
      {"optimizer { adamw { epsilon: 0 } }", "optimizer.adamw.epsilon: 0"},
      {"optimizer { adamw { weight_decay: -1 } }", "optimizer.adamw.weight_decay: -1"},
      {"optimizer { adamw { legacy: true weight_decay: 1 } }", "optimizer.adamw.weight_decay: 1"},
      {"workers { min: 0 }", "workers.min: 0"},
      {"workers { max: 10001 }", "workers.max: 10001"},
      {"workers { min: 3 max: 2 }", "workers.max: 2 must be at least workers.min"},
      {"checkpoint { every_steps: -1 }", "checkpoint.every_steps: -1"},
      {"checkpoint { keep: 0 }", "checkpoint.keep: 0"},
      {"resume_from: '~/old'", "resume_from: \"~/old\" starts with ~"},
      {"output: '/" + std::string(5000, 'a') + "'", "output: a path has 5001 bytes"},
  };
  for (const auto& [more, message] : cases) {
    EXPECT_THAT(ResolveSpec(Minimal(more)), FailsWith(message)) << more;
  }
}

TEST(ResolveSpec, RefusesWhatIsTooLarge) {
  v1::JobSpec many = Minimal();
  for (int i = 0; i < 10'000; ++i) many.mutable_data()->add_train("/a");
  EXPECT_THAT(ResolveSpec(many), FailsWith("data.train: has 10001 entries"));
  v1::JobSpec large = Minimal();
  large.mutable_data()->set_label(std::string(1 << 20, 'a'));
  EXPECT_THAT(ResolveSpec(large), FailsWith("the limit is 1048576"));
}

TEST(ResolveSpec, RefusesFieldsOfANewerRelease) {
  v1::JobSpec spec = Minimal();
  v1::Strategy::GetReflection()->MutableUnknownFields(spec.mutable_strategy())->AddVarint(99, 1);
  EXPECT_THAT(ResolveSpec(spec), FailsWith("strategy: field number 99 is unknown"));
}

TEST(ResolvePaths, CoversEveryPath) {
  v1::JobSpec spec =
      SpecOf(R"(model { initial_weights: "./w" } resume_from: "old/" output: "runs//a/."
                               data { train: ["a", "/x/../b"] validation: "../v" label: "y" })");
  ResolvePaths("/jobs/one", spec);
  EXPECT_THAT(spec, IsSpec(SpecOf(R"(
      model { initial_weights: "/jobs/one/w" } resume_from: "/jobs/one/old"
      output: "/jobs/one/runs/a"
      data { train: ["/jobs/one/a", "/b"] validation: "/jobs/v" label: "y" })")));
}

TEST(ResolvePaths, LeavesWhatResolveSpecRefuses) {
  v1::JobSpec spec = SpecOf(R"(data { train: ["", "s3://a/b//", "~/a"] })");
  ResolvePaths("/jobs", spec);
  EXPECT_THAT(spec.data().train(), ElementsAre("", "s3://a/b", "~/a"));
  EXPECT_EQ(spec.output(), "");
  EXPECT_FALSE(spec.has_model());
}

TEST(ValidJobName, ResemblesTheText) {
  EXPECT_EQ(ValidJobName("Run_1.b--c"), "Run_1.b--c");
  EXPECT_EQ(ValidJobName("_my job (2)"), "my-job-2");
  EXPECT_EQ(ValidJobName("数据"), "job");
  EXPECT_EQ(ValidJobName(std::string(100, 'a')), std::string(63, 'a'));
}

}  // namespace
}  // namespace muster
