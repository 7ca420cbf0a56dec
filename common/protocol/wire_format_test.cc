#include "common/protocol/wire_format.h"

#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "common/base/random.h"

namespace muster::wire {
namespace {

using testing::Each;
using testing::ElementsAre;

std::vector<float> RoundTrip(v1::NumberFormat format, const std::vector<float>& values) {
  std::vector<char> bytes(EncodedBytes(format, std::ssize(values)));
  Encode(format, values, bytes.data());
  std::vector<float> decoded(values.size());
  AddDecoded(format, bytes.data(), 1, decoded);
  return decoded;
}

TEST(WireFormat, Bfloat16RoundsTiesToEven) {
  constexpr float kUnit = 1.0F / 128;
  EXPECT_THAT(RoundTrip(v1::BFLOAT16, {1 + kUnit / 2, 1 + 1.5F * kUnit, -1 - 0.51F * kUnit}),
              ElementsAre(1, 1 + 2 * kUnit, -1 - kUnit));
}

TEST(WireFormat, Int8ScalesEachBlockByItself) {
  std::vector<float> values(kBlockValues, 0);
  values[0] = -1270;
  values[1] = 14.9F;
  values[2] = -15.1F;
  values.insert(values.end(), {127.0F / 1024, 3.4F / 1024});
  const std::vector<float> decoded = RoundTrip(v1::INT8, values);
  EXPECT_THAT(std::span(decoded).first(4), ElementsAre(-1270, 10, -20, 0));
  EXPECT_THAT(std::span(decoded).last(2), ElementsAre(127.0F / 1024, 3.0F / 1024));
  EXPECT_EQ(EncodedBytes(v1::INT8, std::ssize(values)), kBlockValues + 2 + 8);
}

TEST(WireFormat, ZerosAndTinyValuesStayFinite) {
  EXPECT_THAT(RoundTrip(v1::INT8, {0, 0}), Each(0));
  EXPECT_THAT(RoundTrip(v1::INT8, {1e-38F, -1e-44F}), Each(0));
}

TEST(WireFormat, WhatIsNotFiniteIsNotHidden) {
  for (const v1::NumberFormat format : {v1::FLOAT32, v1::BFLOAT16, v1::INT8}) {
    for (const float bad : {std::nanf(""), -std::numeric_limits<float>::infinity()}) {
      EXPECT_FALSE(std::isfinite(RoundTrip(format, {1, bad, 2})[1]));
    }
  }
}

TEST(WireFormat, TheRemainderMakesUpTheDifference) {
  Random random(RandomUse::kPass, {1});
  for (const v1::NumberFormat format : {v1::BFLOAT16, v1::INT8}) {
    for (const size_t size : {1, 255, 256, 257, 1000}) {
      std::vector<float> values(size);
      for (float& value : values) value = static_cast<float>(random.Uniform() - 0.5);
      const std::vector<float> before = values;
      std::vector<float> remainder(size, 1);
      std::vector<char> bytes(EncodedBytes(format, std::ssize(values)));
      EncodeAndClear(format, values, bytes.data(), remainder);
      EXPECT_THAT(values, Each(0));
      EXPECT_THAT(remainder, Each(testing::FloatNear(1, 0.5 / 254 + 1e-6)));
      AddDecoded(format, bytes.data(), 1, remainder);
      for (size_t at = 0; at < size; ++at) ASSERT_NEAR(remainder[at], 1 + before[at], 3e-7);
    }
  }
}

}  // namespace
}  // namespace muster::wire
