#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "worker/data/strata.h"

namespace muster {

// Ascending row numbers. Copies share their memory, and only a list of arbitrary rows needs any.
class RowList {
 public:
  // Goes through a list faster than its operator[] does. The list must outlive it.
  class Iterator {
   public:
    using difference_type = std::ptrdiff_t;
    using value_type = int64_t;

    explicit Iterator(const RowList* list) : list_(list) { Find(); }

    int64_t operator*() const { return row_; }
    Iterator& operator++() {
      ++index_;
      if (++row_ == run_end_) Find();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return index_ == list_->size_; }

   private:
    void Find() {
      if (index_ == list_->size_) return;
      if (!list_->strata_ || list_->picked_) {
        row_ = (*list_)[index_];
        run_end_ = list_->strata_ || list_->numbers_ != nullptr ? row_ + 1 : list_->size_;
        return;
      }
      // The rows before this one that are not in the list were picked, one from each stratum.
      for (; (run_end_ = list_->strata_->Picked(row_ - index_)) == row_; ++row_) {
      }
    }

    const RowList* list_;
    int64_t index_ = 0;
    int64_t row_ = 0;
    // The list holds every row from `row_` up to this one.
    int64_t run_end_ = 0;
  };

  RowList() = default;
  // 0, 1, ..., size - 1.
  explicit RowList(int64_t size) : size_(size) {}
  // `size` of `numbers`, from the index `first` on.
  RowList(std::shared_ptr<const std::vector<int64_t>> numbers, int64_t first, int64_t size)
      : numbers_(std::move(numbers)), first_(first), size_(size) {}
  // The rows that `strata` picks, or else all the others.
  RowList(const Strata& strata, bool picked)
      : strata_(strata),
        picked_(picked),
        size_(picked ? strata.count() : strata.rows() - strata.count()) {}

  int64_t size() const { return size_; }
  int64_t operator[](int64_t index) const {
    if (strata_) return picked_ ? strata_->Picked(index) : strata_->Unpicked(index);
    return numbers_ == nullptr ? index : (*numbers_)[first_ + index];
  }
  Iterator begin() const { return Iterator(this); }
  static std::default_sentinel_t end() { return {}; }

  std::vector<int64_t> ToVector() const {
    std::vector<int64_t> rows(size_);
    for (int64_t i = 0; i < size_; ++i) rows[i] = (*this)[i];
    return rows;
  }

 private:
  std::shared_ptr<const std::vector<int64_t>> numbers_;
  std::optional<Strata> strata_;
  bool picked_ = false;
  int64_t first_ = 0;
  int64_t size_ = 0;
};

}  // namespace muster
