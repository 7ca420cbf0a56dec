#include "worker/data/order/block_order.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "worker/data/order/permutation.h"

namespace muster {
namespace {

// These keep the uses of a pass's key apart. The numbers are part of the stored formats.
constexpr uint64_t kOrderOfBlocks = 0;
constexpr uint64_t kOrderInWindow = 1;
constexpr uint64_t kWindowOfEnds = 2;

}  // namespace

BlockOrder::BlockOrder(const Layout& layout, const Random& key)
    : layout_(layout),
      key_(key),
      head_rows_(std::min(
          DivideUp(layout.rows.begin, layout.block_rows) * layout.block_rows - layout.rows.begin,
          layout.rows.size())),
      rows_(DivideUp(layout.rows.size() - layout.partition, layout.partitions)),
      blocks_((layout.rows.size() - head_rows_) / (layout.block_rows * layout.partitions)),
      windows_(std::max<int64_t>(
          DivideUp(blocks_, std::max<int64_t>(kWindowBlocks / layout.orders, 1)), 1)) {}

void BlockOrder::AddRows(Range places, std::vector<int64_t>& rows) const {
  const std::scoped_lock lock(mutex_);
  while (places.begin < places.end) {
    const Window& window = WindowAt(places.begin);
    const int64_t first = places.begin - window.first_place;
    const int64_t count = std::min(places.size(), std::ssize(window.rows) - first);
    rows.insert(rows.end(), window.rows.begin() + first, window.rows.begin() + first + count);
    places.begin += count;
  }
}

const BlockOrder::Window& BlockOrder::WindowAt(int64_t place) const {
  for (const Window& window : recent_) {
    const int64_t index = place - window.first_place;
    if (index >= 0 && index < std::ssize(window.rows)) return window;
  }
  std::swap(recent_[0], recent_[1]);
  Fill(place, recent_[0]);
  return recent_[0];
}

void BlockOrder::Fill(int64_t place, Window& window) const {
  const auto& [all, partition, partitions, block_rows, orders] = layout_;
  const Random key = key_.With(place / rows_);
  const int64_t end_rows = rows_ - blocks_ * block_rows;
  const auto with_ends = static_cast<int64_t>(key.With(kWindowOfEnds).Below(windows_));
  const auto start_of = [&](int64_t index) {
    return Share(blocks_, index, windows_).begin * layout_.block_rows +
           (index > with_ends ? end_rows : 0);
  };
  const auto later = std::views::iota(int64_t{1}, windows_);
  const auto has_begun = [&](int64_t index) { return start_of(index) <= place % rows_; };
  const auto index =
      static_cast<int64_t>(std::ranges::partition_point(later, has_begun) - later.begin());

  const Range blocks = Share(blocks_, index, windows_);
  window.first_place = place - place % rows_ + start_of(index);
  window.rows.clear();
  window.rows.reserve(Share(blocks_, 0, windows_).size() * block_rows + end_rows);
  for (int64_t at = blocks.begin; at < blocks.end; ++at) {
    const int64_t block =
        ShuffledAt(at, blocks_, key.With(kOrderOfBlocks)) * partitions + partition;
    const int64_t first = all.begin + head_rows_ + block * block_rows;
    for (int64_t row = first; row < first + block_rows; ++row) window.rows.push_back(row);
  }
  for (int64_t at = 0; index == with_ends && at < end_rows; ++at) {
    const int64_t row = partition + at * partitions;
    window.rows.push_back(all.begin + row +
                          (row < head_rows_ ? 0 : blocks_ * block_rows * partitions));
  }
  key.With(kOrderInWindow).With(index).Shuffle(window.rows);
}

}  // namespace muster
