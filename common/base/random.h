// Random numbers that are the same on every platform and in every release: checkpoints rely on
// the orders drawn from them. The standard library's distributions promise neither.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <utility>

namespace muster {

// Keeps the uses of one seed apart. The numbers are part of the stored formats.
enum class RandomUse : uint8_t {
  kInitialWeights = 1,
  kRowOrder = 2,
  kHoldOut = 3,
  kPass = 4,
  kNode = 5,
  kParticipation = 6,
  kSketch = 7,
  kRow = 8,
  kAugmentation = 9,
  kBlending = 10
};

// A SplitMix64 generator, whose numbers follow from its use and its keys alone.
class Random {
 public:
  Random(RandomUse use, std::initializer_list<uint64_t> keys) : state_(static_cast<uint64_t>(use)) {
    for (const uint64_t key : keys) state_ = Next() ^ key;
  }

  // Returns the generator that has one more key.
  Random With(uint64_t key) const {
    Random keyed = *this;
    keyed.state_ = keyed.Next() ^ key;
    return keyed;
  }

  uint64_t Next() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  // In [0, bound).
  uint64_t Below(uint64_t bound) {
    return static_cast<uint64_t>((static_cast<__uint128_t>(Next()) * bound) >> 64);
  }

  // In [0, 1).
  double Uniform() { return static_cast<double>(Next() >> 11) * 0x1p-53; }

  void Shuffle(std::span<int64_t> values) {
    for (size_t left = values.size(); left > 1; --left) {
      std::swap(values[left - 1], values[Below(left)]);
    }
  }

 private:
  uint64_t state_;
};

}  // namespace muster
