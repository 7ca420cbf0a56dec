#include "worker/data/order/by_length.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include <gmock/gmock.h>

namespace muster {
namespace {

// The rows of these tests are their own lengths.
int64_t Itself(int64_t row) { return row; }

std::vector<int64_t> LongTailed(int count, std::mt19937& random) {
  std::lognormal_distribution<double> spread(4.5, 0.8);
  std::vector<int64_t> lengths(count);
  for (int64_t& length : lengths)
    length = std::clamp<int64_t>(std::llround(spread(random)), 1, 900);
  return lengths;
}

int64_t TokensOf(const LengthRule& rule, std::span<const int64_t> pass) {
  return rule.end_to_end ? std::reduce(pass.begin(), pass.end())
                         : std::ssize(pass) * std::ranges::max(pass);
}

TEST(ArrangeByLength, KeepsEveryRowAndEveryLimit) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test repeats.
  for (int round = 0; round < 500; ++round) {
    const LengthRule rule{.most_rows = 1 + static_cast<int>(random() % 9),
                          .most_tokens = 1 + static_cast<int>(random() % 2000),
                          .pass_cost = static_cast<int>(random() % 200),
                          .end_to_end = round % 2 == 0};
    const std::vector<int64_t> given = LongTailed(static_cast<int>(random() % 40), random);
    std::vector<int64_t> rows = given;
    const int shares = 1 + static_cast<int>(random() % 7);
    const auto passes = ArrangeByLength(rule, rows, Itself, shares);
    ASSERT_EQ(passes.size(), shares);
    EXPECT_THAT(rows, testing::UnorderedElementsAreArray(given));
    int64_t next = 0;
    for (const std::vector<Range>& own : passes) {
      for (const Range pass : own) {
        ASSERT_EQ(pass.begin, std::exchange(next, pass.end));
        EXPECT_LE(pass.size(), rule.most_rows);
        if (pass.size() == 1) continue;
        EXPECT_LE(TokensOf(rule, Part(std::span(rows), pass)), rule.most_tokens);
      }
    }
    EXPECT_EQ(next, rows.size());
  }
}

TEST(ArrangeByLength, LeavesTheSlowestDeviceLittleMoreThanItsShare) {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed): a test repeats.
  for (const bool end_to_end : {false, true}) {
    const LengthRule rule{
        .most_rows = 64, .most_tokens = 1024, .pass_cost = 24, .end_to_end = end_to_end};
    std::vector<int64_t> rows = LongTailed(64, random);
    const auto fair = static_cast<double>(std::reduce(rows.begin(), rows.end())) / 4;
    for (const std::vector<Range>& own : ArrangeByLength(rule, rows, Itself, 4)) {
      int64_t tokens = 0;
      for (const Range pass : own) tokens += TokensOf(rule, Part(std::span(rows), pass));
      EXPECT_LT(tokens, fair * (end_to_end ? 1.03 : 1.12));
    }
  }
}

}  // namespace
}  // namespace muster
