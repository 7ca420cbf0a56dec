#include "worker/data/order/row_schedule.h"

#include <algorithm>
#include <numeric>
#include <random>

#include <gmock/gmock.h>

namespace muster {
namespace {

using testing::ElementsAre;

v1::JobSpec Spec(int batch_size, int partitions, bool shuffle) {
  v1::JobSpec spec;
  spec.set_batch_size(batch_size);
  spec.mutable_data()->set_partitions(partitions);
  if (shuffle) spec.mutable_ordering()->mutable_reshuffle();
  return spec;
}

std::vector<int64_t> Rows(const RowSchedule& schedule, int64_t steps_done) {
  std::vector<int64_t> rows;
  schedule.RowsOf(steps_done, rows);
  return rows;
}

TEST(RowSchedule, TheFirstPartitionsTakeTheRemainderAndAnExhaustedOneGivesNothing) {
  const RowSchedule schedule(Spec(3, 2, /*shuffle=*/false), {6});
  EXPECT_THAT(Rows(schedule, 0), ElementsAre(0, 2, 1));
  EXPECT_THAT(Rows(schedule, 1), ElementsAre(4, 3));
  EXPECT_THAT(Rows(schedule, 2), ElementsAre(5));
  EXPECT_THAT(Rows(schedule, 3), ElementsAre(0, 2, 1));
}

TEST(RowSchedule, EveryEpochUsesEveryRowOnce) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test repeats.
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  for (int trial = 0; trial < 500; ++trial) {
    const int partitions = up_to(6);
    v1::JobSpec spec = Spec(partitions + up_to(20) - 1, partitions, trial % 2 == 0);
    spec.mutable_data()->set_partition_by_file(trial % 3 == 0);
    std::vector<int64_t> rows_per_file = {up_to(4)};
    while (std::ssize(rows_per_file) < partitions)
      rows_per_file.push_back(trial % 5 == 0 ? 0 : up_to(30));
    const RowSchedule schedule(spec, rows_per_file);

    std::vector<int64_t> all(
        std::accumulate(rows_per_file.begin(), rows_per_file.end(), int64_t{0}));
    std::iota(all.begin(), all.end(), 0);
    std::vector<int64_t> used;
    for (int64_t step = 0; step < schedule.steps_per_epoch(); ++step) {
      const std::vector<int64_t> rows = Rows(schedule, trial * schedule.steps_per_epoch() + step);
      ASSERT_THAT(std::ssize(rows), testing::AllOf(testing::Ge(1), testing::Le(spec.batch_size())));
      used.insert(used.end(), rows.begin(), rows.end());
    }
    std::ranges::sort(used);
    ASSERT_EQ(used, all) << trial;
  }
}

TEST(RowSchedule, ShufflesEvenly) {
  const RowSchedule schedule(Spec(3, 1, /*shuffle=*/true), {3});
  std::map<std::vector<int64_t>, int> counts;
  for (int epoch = 0; epoch < 60'000; ++epoch) ++counts[Rows(schedule, epoch)];
  ASSERT_EQ(counts.size(), 6U);
  // Four standard deviations; the usual wrong shuffle is off by 1,100.
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 10'000, 370);
}

}  // namespace
}  // namespace muster
