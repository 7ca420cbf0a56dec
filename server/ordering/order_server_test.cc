#include "server/ordering/order_server.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <numeric>
#include <random>

#include <absl/synchronization/notification.h>
#include <gmock/gmock.h>

#include "common/testing/status_matchers.h"

namespace muster {
namespace {

using protocol::v1::Chunk;
// By partition, and then by place in its order.
using Gradients = std::vector<std::vector<std::vector<float>>>;

bool Never() { return false; }

LaneShape ShapeOf(const Gradients& gradients, const std::vector<int>& shares,
                  bool shared_sum = true) {
  LaneShape shape;
  for (size_t index = 0; index < gradients.size(); ++index) {
    LaneShape::Partition& partition = *shape.add_partitions();
    partition.set_rows(std::ssize(gradients[index]));
    partition.set_rows_per_step(shares[index]);
  }
  shape.set_length(std::ssize(gradients[0][0]));
  shape.set_pairs(true);
  shape.set_shared_sum(shared_sum);
  return shape;
}

Chunk ChunkOf(const LaneShape& shape, const Gradients& gradients, int64_t step, int64_t first,
              int64_t rows) {
  Chunk chunk;
  chunk.set_step(step);
  chunk.set_first(first);
  chunk.set_rows(rows);
  for (const Unit& unit : UnitsOf(shape, step, first, rows)) {
    const auto& own = gradients[unit.partition];
    for (int64_t at = 0; at < shape.length(); ++at) {
      const float value = (unit.is_second ? 0 : own[2 * unit.index][at]) -
                          (unit.is_second || unit.rows == 2 ? own[2 * unit.index + 1][at] : 0);
      chunk.mutable_values()->append(reinterpret_cast<const char*>(&value), sizeof(value));
    }
  }
  return chunk;
}

// The rule as it is written down, for whole numbers, which floats add exactly.
std::vector<bool> ExpectedMinuses(const Gradients& gradients, bool shared_sum) {
  const size_t length = gradients[0][0].size();
  std::vector<std::vector<float>> sums(gradients.size(), std::vector<float>(length));
  std::vector<std::vector<bool>> minuses(gradients.size());
  const size_t longest = std::ranges::max(gradients, {}, &Gradients::value_type::size).size();
  for (size_t pair = 0; pair < longest / 2; ++pair) {
    for (size_t index = 0; index < gradients.size(); ++index) {
      if (2 * pair + 1 >= gradients[index].size()) continue;
      std::vector<float>& sum = sums[shared_sum ? 0 : index];
      std::vector<float> delta(length);
      std::ranges::transform(gradients[index][2 * pair], gradients[index][2 * pair + 1],
                             delta.begin(), std::minus());
      const bool minus = std::inner_product(sum.begin(), sum.end(), delta.begin(), 0.0) > 0;
      for (size_t at = 0; at < length; ++at) sum[at] += minus ? -delta[at] : delta[at];
      minuses[index].push_back(minus);
    }
  }
  std::vector<bool> all;
  for (const std::vector<bool>& own : minuses) all.insert(all.end(), own.begin(), own.end());
  return all;
}

class OrderServerTest : public testing::Test {
 protected:
  protocol::v1::LaneKey Key() const {
    protocol::v1::LaneKey key;
    key.set_generation(generation);
    return key;
  }

  absl::Status Open(int64_t steps, const stored::v1::Scan& scan = {}) {
    ++generation;
    protocol::v1::OpenRequest request;
    *request.mutable_key() = Key();
    *request.mutable_shape() = shape;
    request.set_epoch(epoch);
    request.set_steps(steps);
    return server->Open(request, scan);
  }

  absl::StatusOr<double> Feed(const Chunk& chunk, const OrderServer::Abandoned& abandoned = Never) {
    protocol::v1::FeedRequest request;
    request.set_generation(generation);
    *request.add_chunks() = chunk;
    return server->Feed(request, abandoned);
  }

  stored::v1::Scan Collect(int64_t steps) {
    protocol::v1::CollectRequest request;
    *request.mutable_key() = Key();
    request.set_steps(steps);
    return Must(server->Collect(request, [] { return true; }));
  }

  std::vector<bool> Minuses() {
    const stored::v1::Scan scan = Collect(StepsPerEpoch(shape));
    std::vector<bool> minuses(SignOffsets(shape).back());
    for (int64_t at = 0; at < std::ssize(minuses); ++at) minuses[at] = IsMinus(scan.signs(), at);
    return minuses;
  }

  void Restart() {
    server = std::make_unique<OrderServer>([this](const std::string&) { return generation; });
  }
  void SetUp() override { Restart(); }

  const Gradients example = {{{1, 0}, {0, 1}, {2, 1}, {0, 0}}, {{3, 0}, {1, 1}, {0, 2}, {1, 0}}};
  LaneShape shape = ShapeOf(example, {2, 2});
  int64_t generation = 0;
  int64_t epoch = 0;
  std::unique_ptr<OrderServer> server;
};

TEST_F(OrderServerTest, SignsAWorkedExample) {
  ASSERT_THAT(Open(0), IsOk());
  EXPECT_EQ(Must(Feed(ChunkOf(shape, example, 1, 0, 4))), 0);
  EXPECT_DOUBLE_EQ(Must(Feed(ChunkOf(shape, example, 0, 0, 4))), std::sqrt(5));
  EXPECT_THAT(Minuses(), testing::ElementsAre(false, false, true, true));
  EXPECT_THAT(Collect(2).sums(0).values(), testing::ElementsAre(2, -1));
}

TEST_F(OrderServerTest, NoCutOrderRepeatOrRestartChangesTheSigns) {
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed): a test repeats.
  const auto below = [&](int64_t bound) { return static_cast<int>(random() % bound); };
  for (int trial = 0; trial < 300; ++trial) {
    Gradients gradients(1 + below(4));
    std::vector<int> shares;
    for (auto& own : gradients) {
      own.assign(below(30) + (shares.empty() ? 1 : 0), std::vector<float>(19));
      for (auto& row : own) std::ranges::generate(row, [&] { return below(9) - 4; });
      shares.push_back(1 + below(5));
    }
    shape = ShapeOf(gradients, shares, trial % 3 > 0);
    stored::v1::Scan saved;
    for (int64_t step = 0; step < StepsPerEpoch(shape);) {
      Restart();
      ASSERT_THAT(Open(step, saved), IsOk());
      std::vector<Chunk> chunks;
      for (const int64_t end = step + 1 + below(StepsPerEpoch(shape) - step); step < end; ++step) {
        for (int64_t first = 0; first < RowsInStep(shape, step); first += chunks.back().rows()) {
          const int64_t rows = 1 + below(RowsInStep(shape, step) - first);
          chunks.insert(chunks.end(), 1 + below(2), ChunkOf(shape, gradients, step, first, rows));
        }
      }
      std::ranges::shuffle(chunks, random);
      for (const Chunk& chunk : chunks) ASSERT_THAT(Feed(chunk), IsOk());
      saved = Collect(step);
    }
    ASSERT_EQ(Minuses(), ExpectedMinuses(gradients, shape.shared_sum())) << trial;
  }
}

TEST_F(OrderServerTest, AStepThatIsDoneAgainCountsOnce) {
  ASSERT_THAT(Open(0), IsOk());
  ASSERT_THAT(Feed(ChunkOf(shape, example, 0, 0, 4)), IsOk());
  ASSERT_THAT(Feed(ChunkOf(shape, example, 1, 0, 1)), IsOk());
  ASSERT_THAT(Open(0), IsOk());
  for (const int step : {0, 1}) ASSERT_THAT(Feed(ChunkOf(shape, example, step, 0, 4)), IsOk());
  EXPECT_THAT(Collect(2).sums(0).values(), testing::ElementsAre(2, -1));
}

TEST_F(OrderServerTest, PairsThatAreLostOrNotFiniteLeaveTheSumAlone) {
  Gradients spoilt = example;
  spoilt[0][2][0] = std::nanf("");
  ASSERT_THAT(Open(0), IsOk());
  ASSERT_THAT(Feed(ChunkOf(shape, spoilt, 0, 0, 3)), IsOk());
  ASSERT_THAT(Open(1), IsOk());
  ASSERT_THAT(Feed(ChunkOf(shape, spoilt, 1, 0, 4)), IsOk());
  EXPECT_THAT(Minuses(), testing::Each(false));
  EXPECT_THAT(Collect(2).sums(0).values(), testing::ElementsAre(0, 1));
}

TEST_F(OrderServerTest, ASenderThatIsFarAheadWaitsForTheSlowOne) {
  const std::vector<float> row(OrderServer::kMaxQueuedBytes / 4 / sizeof(float), 1);
  const Gradients large = {std::vector(12, row)};
  shape = ShapeOf(large, {2});
  ASSERT_THAT(Open(0), IsOk());
  for (const int step : {1, 2, 3, 4}) ASSERT_THAT(Feed(ChunkOf(shape, large, step, 0, 2)), IsOk());
  absl::Notification waits;
  auto held = std::async(std::launch::async, [&] {
    return Feed(ChunkOf(shape, large, 5, 0, 2), [&] {
      if (!waits.HasBeenNotified()) waits.Notify();
      return false;
    });
  });
  ASSERT_TRUE(waits.WaitForNotificationWithTimeout(absl::Minutes(1)));
  ASSERT_THAT(Feed(ChunkOf(shape, large, 0, 0, 2)), IsOk());
  EXPECT_THAT(held.get(), IsOk());
  EXPECT_EQ(Collect(6).steps(), 6);
}

TEST_F(OrderServerTest, PairsGoOutOfTurnWhenTooManyWait) {
  // Seven of these may wait. They are all alike, so their signs alternate in the order of the scan.
  const std::vector<float> ones(Scanner::kMaxWaitingBytes / 8 / sizeof(float), 1);
  Gradients gradients = {std::vector(8, ones), std::vector(32, ones)};
  for (auto& own : gradients) {
    for (size_t row = 1; row < own.size(); row += 2) std::ranges::fill(own[row], 0);
  }
  // In each step, the second partition gets three more pairs ahead.
  shape = ShapeOf(gradients, {2, 8});
  ASSERT_THAT(Open(0), IsOk());
  std::vector<int> waiting;
  for (const int step : {0, 1, 2, 3}) {
    ASSERT_THAT(Feed(ChunkOf(shape, gradients, step, 0, 10)), IsOk());
    waiting.push_back(Collect(step + 1).waiting_size());
  }
  EXPECT_THAT(waiting, testing::ElementsAre(3, 6, 7, 0));

  // Its pairs 3 and 4 went before the first partition's last, and so swapped their signs.
  std::vector<bool> expected = ExpectedMinuses(gradients, /*shared_sum=*/true);
  for (const int pair : {3, 4}) expected[SignOffsets(shape)[1] + pair].flip();
  EXPECT_EQ(Minuses(), expected);
}

TEST_F(OrderServerTest, KeepsAnEpochWhoseEndTheWorkersNeverHeardOf) {
  ASSERT_THAT(Open(0), IsOk());
  for (const int step : {0, 1}) ASSERT_THAT(Feed(ChunkOf(shape, example, step, 0, 4)), IsOk());
  epoch = 1;
  ASSERT_THAT(Open(0), IsOk());
  epoch = 0;
  ASSERT_THAT(Open(2), IsOk());
  EXPECT_THAT(Collect(2).sums(0).values(), testing::ElementsAre(2, -1));
}

TEST_F(OrderServerTest, RefusesWhatDoesNotFit) {
  EXPECT_THAT(Feed(ChunkOf(shape, example, 0, 0, 4)), FailsWith("no such scan"));
  ASSERT_THAT(Open(0), IsOk());
  Chunk chunk = ChunkOf(shape, example, 0, 0, 4);
  chunk.set_rows(2);
  EXPECT_THAT(Feed(chunk), FailsWith("does not fit"));
  --generation;
  EXPECT_THAT(Feed(ChunkOf(shape, example, 0, 0, 4)), FailsWith("no such scan"));
  stored::v1::Scan scan;
  scan.add_sums()->add_values(1);
  EXPECT_THAT(Open(0, scan), FailsWith("does not fit the job"));
  shape.set_length(1 << 30);
  EXPECT_THAT(Open(0), FailsWith("set sketch_size to between 1 and 4194304"));
}

}  // namespace
}  // namespace muster
