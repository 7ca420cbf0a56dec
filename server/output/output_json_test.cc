#include "server/output/output_json.h"

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

namespace muster {
namespace {

TEST(ValidationLine, HasEachMetricByItsName) {
  v1::Validation validation;
  validation.set_step(3);
  validation.set_top5(0.75);
  validation.set_auc(0.5);
  validation.add_per_class()->set_name("cat");
  validation.mutable_ema()->set_rmse(2);
  EXPECT_EQ(ValidationLine(validation).json,
            R"({"step":3,"epoch":0,"loss":0.0,"accuracy":null,"examples":0,"top5":0.75,"auc":0.5,)"
            R"("per_class":[{"name":"cat","examples":0,"precision":0.0,"recall":0.0,"f1":0.0}],)"
            R"("ema":{"loss":0.0,"accuracy":null,"examples":0,"rmse":2.0}})");
}

TEST(SummaryText, GivesTheBestsOwnMetricAndItsTrueLoss) {
  v1::Job job;
  job.mutable_best_validation()->set_step(7);
  job.mutable_best_validation()->set_loss(1.5);
  BestCheckpoint best{"folder"};
  best.standing.set_best_step(7);
  best.standing.set_metric(v1::F1);
  best.standing.set_best_loss(-0.25);
  EXPECT_EQ(nlohmann::json::parse(SummaryText(job, best))["best"].dump(),
            R"({"checkpoint":"checkpoints/folder","f1":0.25,"loss":1.5,"step":7})");
}

}  // namespace
}  // namespace muster
