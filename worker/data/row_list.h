#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace muster {

// Ascending row numbers. Copies share their memory, and a list of all rows needs none.
class RowList {
 public:
  RowList() = default;
  // 0, 1, ..., size - 1.
  explicit RowList(int64_t size) : size_(size) {}
  // `size` of `numbers`, from the index `first` on.
  RowList(std::shared_ptr<const std::vector<int64_t>> numbers, int64_t first, int64_t size)
      : numbers_(std::move(numbers)), first_(first), size_(size) {}

  int64_t size() const { return size_; }
  int64_t operator[](int64_t index) const {
    return numbers_ == nullptr ? index : (*numbers_)[first_ + index];
  }

  std::vector<int64_t> ToVector() const {
    std::vector<int64_t> rows(size_);
    for (int64_t i = 0; i < size_; ++i) rows[i] = (*this)[i];
    return rows;
  }

 private:
  std::shared_ptr<const std::vector<int64_t>> numbers_;
  int64_t first_ = 0;
  int64_t size_ = 0;
};

}  // namespace muster
