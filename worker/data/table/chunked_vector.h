#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>
#include <vector>

#include "worker/data/checksum.h"
#include "worker/data/table/chunk_store.h"

namespace muster {

// A vector that keeps all but its last chunk in a ChunkStore, which must outlive it. It caches one
// chunk, so it should be read in order, and by one thread. Doubles must be NaN or fit a float.
template <typename T>
class ChunkedVector {
 public:
  // What a value is read as once the store has failed.
  static constexpr T kBlank = std::is_integral_v<T> ? T{-1} : std::numeric_limits<T>::quiet_NaN();

  explicit ChunkedVector(ChunkStore* store) : store_(store), chunk_size_(store->chunk_size()) {}

  ChunkStore* store() const { return store_; }
  int64_t size() const { return stored_ + std::ssize(last_); }
  bool empty() const { return size() == 0; }
  T operator[](int64_t index) const {
    return index >= stored_ ? last_[index - stored_] : Cached(index);
  }

  // Returns the index of the first value that `fits`, or else the size.
  template <typename Predicate>
  int64_t FindIf(const Predicate& fits) const {
    int64_t index = 0;
    while (index < size() && !fits((*this)[index])) ++index;
    return index;
  }
  int64_t Find(T value) const {
    return FindIf([&](T other) { return other == value; });
  }

  void Append(T value) {
    last_.push_back(value);
    if (std::ssize(last_) == chunk_size_) StoreLast();
  }
  // Appends blanks until the size is `count`.
  void PadTo(int64_t count) {
    while (size() < count) Append(kBlank);
  }
  void Set(int64_t index, T value) {
    if (index >= stored_) {
      last_[index - stored_] = value;
      return;
    }
    Cached(index) = value;
    cache_is_changed_ = true;
  }
  void Clear() { *this = ChunkedVector(store_); }

 private:
  struct Chunk {
    int64_t address = 0;
    // Doubles are stored as floats if that changes none of them.
    bool as_floats = false;
  };

  T& Cached(int64_t index) const {
    if (const int64_t first = index & -chunk_size_; first != cached_first_) Load(first);
    return cache_[index - cached_first_];
  }

  [[gnu::noinline]] void StoreLast() {
    chunks_.push_back(Store(last_));
    stored_ += chunk_size_;
    last_.clear();
  }

  Chunk Store(const std::vector<T>& values) const {
    if constexpr (std::is_floating_point_v<T>) {
      const auto is_float = [](T value) {
        return static_cast<float>(value) == value || std::isnan(value);
      };
      if (std::ranges::all_of(values, is_float)) {
        return {store_->Put(BytesOf(std::vector<float>(values.begin(), values.end()))), true};
      }
    }
    return {store_->Put(BytesOf(values)), false};
  }

  [[gnu::noinline]] void Load(int64_t first) const {
    if (std::exchange(cache_is_changed_, false))
      chunks_[cached_first_ / chunk_size_] = Store(cache_);
    cached_first_ = first;
    cache_.resize(chunk_size_);
    const Chunk chunk = chunks_[first / chunk_size_];
    if (chunk.as_floats) {
      std::vector<float> floats(chunk_size_);
      store_->Get(chunk.address, chunk_size_ * sizeof(float), floats.data());
      std::ranges::copy(floats, cache_.begin());
    } else {
      store_->Get(chunk.address, chunk_size_ * sizeof(T), cache_.data());
    }
    if (!store_->status().ok()) std::ranges::fill(cache_, kBlank);
  }

  ChunkStore* store_;
  int64_t chunk_size_;
  mutable std::vector<Chunk> chunks_;
  // How many values `chunks_` hold.
  int64_t stored_ = 0;
  std::vector<T> last_;

  mutable std::vector<T> cache_;
  mutable int64_t cached_first_ = -1;
  mutable bool cache_is_changed_ = false;
};

}  // namespace muster
