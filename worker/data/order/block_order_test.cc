#include "worker/data/order/block_order.h"

#include <algorithm>
#include <numeric>
#include <set>

#include <gmock/gmock.h>

#include "worker/data/order/row_schedule.h"

namespace muster {
namespace {

std::vector<int64_t> RowsAt(const BlockOrder& order, Range places) {
  std::vector<int64_t> rows;
  order.AddRows(places, rows);
  return rows;
}

std::vector<int64_t> Ascending(Range range) {
  std::vector<int64_t> rows(range.size());
  std::iota(rows.begin(), rows.end(), range.begin);
  return rows;
}

v1::JobSpec BlockSpec(int batch_size, int partitions) {
  v1::JobSpec spec;
  spec.set_batch_size(batch_size);
  spec.mutable_data()->set_partitions(partitions);
  spec.mutable_ordering()->mutable_reshuffle();
  return spec;
}

TEST(BlockOrder, ThePartitionsShareEveryRowOnceInEachPass) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    Random random(RandomUse::kPass, {seed});
    const auto up_to = [&](int most) { return 1 + static_cast<int64_t>(random.Below(most)); };
    const int64_t first = up_to(20) - 1;
    BlockOrder::Layout layout{.rows = {first, first + up_to(300)},
                              .partitions = up_to(5),
                              .block_rows = up_to(9),
                              .orders = kWindowBlocks / up_to(6)};
    std::vector<int64_t> used;
    for (; layout.partition < layout.partitions; ++layout.partition) {
      const int64_t own = DivideUp(layout.rows.size() - layout.partition, layout.partitions);
      const BlockOrder order(layout, random.With(layout.partition));
      const std::vector<int64_t> two_passes = RowsAt(order, {0, 2 * own});
      // A worker that joins late finds the same rows.
      for (int64_t place = 2 * own - 1; place >= 0; place -= 7) {
        ASSERT_THAT(RowsAt(order, {place, place + 1}), testing::ElementsAre(two_passes[place]));
      }
      const auto middle = two_passes.begin() + own;
      ASSERT_TRUE(std::is_permutation(two_passes.begin(), middle, middle));
      used.insert(used.end(), middle, two_passes.end());
    }
    std::ranges::sort(used);
    ASSERT_EQ(used, Ascending(layout.rows));
  }
}

TEST(BlockOrder, AWindowShufflesAFewBlocksFromAllOverTheTable) {
  constexpr int64_t kBlockRows = 8;
  constexpr int64_t kBlocks = 16;
  constexpr int64_t kRows = 50 * kBlocks * kBlockRows;
  const BlockOrder order(
      {.rows = {0, kRows}, .block_rows = kBlockRows, .orders = kWindowBlocks / kBlocks},
      Random(RandomUse::kRowOrder, {1}));
  for (const Range places : Pieces(kRows, kBlocks * kBlockRows)) {
    const std::vector<int64_t> rows = RowsAt(order, places);
    std::set<int64_t> blocks;
    for (const int64_t row : std::span(rows).first(kBlocks)) blocks.insert(row / kBlockRows);
    EXPECT_GT(blocks.size(), kBlocks / 3);
    for (const int64_t row : rows) blocks.insert(row / kBlockRows);
    EXPECT_EQ(blocks.size(), kBlocks);
    EXPECT_GT(std::ranges::max(rows) - std::ranges::min(rows), kRows / 3);
  }
  EXPECT_NE(RowsAt(order, {0, 10}), RowsAt(order, {kRows, kRows + 10}));
}

TEST(BlockOrder, AScheduleUsesEveryRowOnceAnEpoch) {
  for (int trial = 0; trial < 4; ++trial) {
    SCOPED_TRACE(trial);
    v1::JobSpec spec = BlockSpec(100, 3);
    spec.mutable_data()->set_partition_by_file(trial % 2 == 0);
    if (trial >= 2) spec.clear_ordering();
    const RowSchedule schedule(spec, {9001, 0, 5002}, /*block_rows=*/4);
    std::vector<int64_t> used;
    std::vector<int64_t> rows;
    for (int64_t step = 0; step < schedule.steps_per_epoch(); ++step) {
      schedule.RowsOf(schedule.steps_per_epoch() + step, rows);
      ASSERT_EQ(std::ssize(rows), schedule.CountRows(step));
      used.insert(used.end(), rows.begin(), rows.end());
    }
    std::ranges::sort(used);
    EXPECT_EQ(used, Ascending({0, 14003}));

    std::vector<int64_t> on_its_own;
    for (int64_t step = 0; step < schedule.StepsPerEpochOf(2); ++step) {
      schedule.RowsOf(2, schedule.StepsPerEpochOf(2) + step, rows);
      on_its_own.insert(on_its_own.end(), rows.begin(), rows.end());
    }
    EXPECT_EQ(on_its_own, schedule.OrderOf(2, 1));
    EXPECT_EQ(std::ranges::is_sorted(on_its_own), trial >= 2);
    EXPECT_EQ(schedule.Description().ends_with("in blocks of 4 rows"), trial < 2);
  }
}

TEST(BlockOrder, AMixGoesThroughEachSourceInWindows) {
  v1::JobSpec spec = BlockSpec(64, 2);
  stored::v1::Mix mix;
  for (const double weight : {0, 1}) {
    spec.mutable_data()->add_mix()->add_train("file");
    mix.add_weights(weight);
  }
  const RowSchedule schedule(spec, {13, 64'000}, /*block_rows=*/8);
  std::vector<int64_t> used;
  std::vector<int64_t> rows;
  for (int64_t step = 0; step < 1000; ++step) {
    schedule.RowsOf(step, rows, mix);
    used.insert(used.end(), rows.begin(), rows.end());
  }
  // Rows that were drawn at random would be in 4,500 blocks.
  std::set<int64_t> blocks;
  for (const int64_t row : std::span(used).first(6400)) blocks.insert(row / 8);
  EXPECT_LE(blocks.size(), kWindowBlocks / 2 + 4);
  std::ranges::sort(used);
  EXPECT_EQ(used, Ascending({13, 64'013}));
}

}  // namespace
}  // namespace muster
