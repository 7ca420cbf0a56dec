#include "server/cli/format.h"

#include <gmock/gmock.h>

namespace muster {
namespace {

TEST(ProgressText, ShowsTheSpeedOfASlowJob) {
  v1::Job job;
  job.set_step(1);
  job.mutable_progress()->set_examples_per_second(0.0421);
  EXPECT_THAT(ProgressText(job), testing::EndsWith("  0.042 examples/s"));
}

TEST(StatusText, NamesEveryMetricAndKeepsAClassAsText) {
  v1::Job job;
  v1::Validation& validation = *job.mutable_validation();
  validation.set_top5(0.5);
  validation.set_f1(0.25);
  validation.add_per_class()->set_name("cat\x1b[2J");
  validation.mutable_ema()->set_mae(3);
  const std::string text = StatusText(job);
  EXPECT_THAT(text, testing::HasSubstr("validation  loss 0, top5 50.00%, f1 0.25 (epoch 0)\n"));
  EXPECT_THAT(text, testing::HasSubstr("per_class   cat [2J: precision 0"));
  EXPECT_THAT(text, testing::HasSubstr("ema         loss 0, mae 3\n"));
}

}  // namespace
}  // namespace muster
