#include "common/protocol/wire_format.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

namespace muster::wire {
namespace {

constexpr float kLargestLevel = 127;

template <typename T>
T Take(const char*& bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  bytes += sizeof(T);
  return value;
}

template <typename T>
void Put(T value, char*& bytes) {
  std::memcpy(bytes, &value, sizeof(T));
  bytes += sizeof(T);
}

// The upper half of a float, with ties to even.
uint16_t ToBfloat16(float value) {
  const auto bits =
      std::bit_cast<uint32_t>(std::isnan(value) ? std::numeric_limits<float>::quiet_NaN() : value);
  return static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

template <typename T>
std::span<T> BlockAt(std::span<T> values, size_t first) {
  return values.subspan(first, std::min<size_t>(kBlockValues, values.size() - first));
}

void EncodeBlock(std::span<const float> values, char*& bytes) {
  // Without their signs, floats sort as their bits do, and NaN comes last.
  uint32_t largest = 0;
  for (const float value : values)
    largest = std::max(largest, std::bit_cast<uint32_t>(std::abs(value)));
  const float scale = std::bit_cast<float>(largest) / kLargestLevel;
  Put(scale, bytes);
  const float inverse = std::isnormal(scale) ? 1 / scale : 0;
  for (const float value : values) {
    const float level = inverse > 0 ? value * inverse : 0;
    Put(static_cast<int8_t>(level + std::copysign(0.5F, level)), bytes);
  }
}

}  // namespace

int64_t EncodedBytes(v1::NumberFormat format, int64_t count) {
  constexpr auto kFloatBytes = static_cast<int64_t>(sizeof(float));
  if (format == v1::INT8) return count + (count + kBlockValues - 1) / kBlockValues * kFloatBytes;
  return count * (format == v1::BFLOAT16 ? kFloatBytes / 2 : kFloatBytes);
}

void Encode(v1::NumberFormat format, std::span<const float> values, char* bytes) {
  if (format == v1::INT8) {
    for (size_t first = 0; first < values.size(); first += kBlockValues)
      EncodeBlock(BlockAt(values, first), bytes);
  } else if (format == v1::BFLOAT16) {
    for (const float value : values) Put(ToBfloat16(value), bytes);
  } else {
    for (const float value : values) Put(value, bytes);
  }
}

void AddDecoded(v1::NumberFormat format, const char* bytes, float factor, std::span<float> sum) {
  if (format == v1::INT8) {
    for (size_t first = 0; first < sum.size(); first += kBlockValues) {
      const float scale = factor * Take<float>(bytes);
      for (float& value : BlockAt(sum, first))
        value += scale * static_cast<float>(Take<int8_t>(bytes));
    }
  } else if (format == v1::BFLOAT16) {
    for (float& value : sum)
      value += factor * std::bit_cast<float>(uint32_t{Take<uint16_t>(bytes)} << 16);
  } else {
    for (float& value : sum) value += factor * Take<float>(bytes);
  }
}

void EncodeAndClear(v1::NumberFormat format, std::span<float> values, char* bytes,
                    std::span<float> remainder) {
  Encode(format, values, bytes);
  AddDecoded(format, bytes, -1, values);
  for (size_t index = 0; index < values.size(); ++index) {
    remainder[index] += std::exchange(values[index], 0);
  }
}

}  // namespace muster::wire
