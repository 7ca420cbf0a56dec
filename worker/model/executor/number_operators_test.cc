#include "worker/model/executor/number_operators.h"

#include <cmath>
#include <limits>
#include <vector>

#include <gtest/gtest.h>

namespace muster {
namespace {

constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();

c10::IValue Call(std::string_view name, const std::vector<c10::IValue>& operands) {
  return FindNumberOperator(name)(operands);
}

TEST(NumberOperators, DivisionRoundsDownAsInPython) {
  EXPECT_EQ(Call("floordiv", {7, 2}).toInt(), 3);
  EXPECT_EQ(Call("floordiv", {-7, 2}).toInt(), -4);
  EXPECT_EQ(Call("floordiv", {-7.0, 2}).toDouble(), -4.0);
  EXPECT_EQ(Call("mod", {-7, 2}).toInt(), 1);
  EXPECT_EQ(Call("mod", {7, -2}).toInt(), -1);
  EXPECT_THROW(Call("mod", {7, 0}), c10::Error);
}

TEST(NumberOperators, WholeNumbersStayExactUpToTheLimit) {
  EXPECT_EQ(Call("pow", {3, 39}).toInt(), 4052555153018976267);
  EXPECT_EQ(Call("pow", {-2, 63}).toInt(), kLeast);
  EXPECT_EQ(Call("pow", {-1, kMost}).toInt(), -1);
  EXPECT_EQ(Call("mod", {kLeast, -1}).toInt(), 0);
  EXPECT_EQ(Call("floor", {kMost}).toInt(), kMost);
  EXPECT_EQ(Call("neg", {kMost}).toInt(), -kMost);
  EXPECT_TRUE(Call("lt", {kMost - 1, kMost}).toBool());
}

TEST(NumberOperators, ANegativePowerIsAFraction) {
  EXPECT_EQ(Call("pow", {4, -1}).toDouble(), 0.25);
}

TEST(NumberOperators, AResultBeyondTheLimitIsAnError) {
  EXPECT_THROW(Call("add", {kMost, 1}), c10::Error);
  EXPECT_THROW(Call("sub", {kLeast, 1}), c10::Error);
  EXPECT_THROW(Call("mul", {kMost, kMost}), c10::Error);
  EXPECT_THROW(Call("floordiv", {kLeast, -1}), c10::Error);
  EXPECT_THROW(Call("neg", {kLeast}), c10::Error);
  EXPECT_THROW(Call("pow", {2, 63}), c10::Error);
  EXPECT_THROW(Call("ceil", {0x1p63}), c10::Error);
  EXPECT_THROW(Call("trunc", {std::nan("")}), c10::Error);
}

}  // namespace
}  // namespace muster
