#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include <hwy/aligned_allocator.h>

namespace muster::kernels {

// Floats that start `offset` floats past an aligned address, between guards that show stray writes.
class GuardedBuffer {
 public:
  GuardedBuffer(std::span<const float> values, int offset, float guard = 12345)
      : storage_(2 * kGuardFloats + offset + values.size(), guard),
        start_(kGuardFloats + offset),
        size_(std::ssize(values)),
        guard_(guard) {
    std::ranges::copy(values, data());
  }

  float* data() { return storage_.data() + start_; }
  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] std::vector<float> values() const {
    return {storage_.begin() + start_, storage_.begin() + start_ + size_};
  }

  // With the guards, for a copy to a device.
  std::span<float> storage() { return storage_; }

  [[nodiscard]] bool GuardsIntact() const {
    const auto is_guard = [&](float value) { return value == guard_; };
    return std::all_of(storage_.begin(), storage_.begin() + start_, is_guard) &&
           std::all_of(storage_.begin() + start_ + size_, storage_.end(), is_guard);
  }

 private:
  // Two of the widest vectors.
  static constexpr int64_t kGuardFloats = 32;

  hwy::AlignedVector<float> storage_;
  int64_t start_;
  int64_t size_;
  float guard_;
};

}  // namespace muster::kernels
