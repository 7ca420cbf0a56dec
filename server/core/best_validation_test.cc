#include "server/core/best_validation.h"

#include <cmath>

#include <gtest/gtest.h>

namespace muster {
namespace {

class BestValidationTest : public testing::Test {
 protected:
  void Note(int64_t step) {
    v1::Validation validation;
    validation.set_step(step);
    validation.set_examples(step);
    keeper.OnValidation(validation);
  }

  void Stand(int64_t step, int64_t best_step) {
    journal.Observe().set_step(step);
    stored::v1::Standing standing;
    standing.set_step(step);
    standing.set_best_step(best_step);
    standing.set_metric(v1::F1);
    standing.set_best_loss(-0.5);
    keeper.OnStanding(standing);
  }

  const v1::Validation& best() const { return journal.job().best_validation(); }

  Context context;
  JobJournal journal{{}, &context};
  BestValidation keeper{&journal};
};

TEST_F(BestValidationTest, FollowsTheStandingThroughARollback) {
  for (const int step : {10, 20, 30}) Note(step);
  Stand(30, 20);
  EXPECT_EQ(best().examples(), 20);
  Note(40);
  Stand(40, 40);
  EXPECT_EQ(best().examples(), 40);
  Stand(30, 20);
  EXPECT_EQ(best().examples(), 20);
  Stand(0, 0);
  EXPECT_FALSE(journal.job().has_best_validation());
}

TEST_F(BestValidationTest, HasOnlyTheDecidingMetricUntilTheNoteComes) {
  Stand(10, 10);
  EXPECT_EQ(best().f1(), 0.5);
  EXPECT_TRUE(std::isnan(best().loss()));
  Note(10);
  EXPECT_EQ(best().examples(), 10);
}

}  // namespace
}  // namespace muster
