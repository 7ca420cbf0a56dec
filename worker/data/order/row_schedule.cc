#include "worker/data/order/row_schedule.h"

#include <numeric>

#include <absl/strings/str_cat.h>

#include "common/base/random.h"
#include "common/spec/strategy_kind.h"

namespace muster {

RowSchedule::RowSchedule(const v1::JobSpec& spec, std::vector<int64_t> rows_per_file,
                         int64_t block_rows)
    : batch_size_(spec.batch_size()),
      by_file_(spec.data().partition_by_file() || spec.data().has_private_()),
      shuffle_(BalancingOf(spec) == nullptr ? spec.ordering().has_reshuffle()
                                            : BalancingOf(spec)->shuffle_first_epoch()),
      seed_(spec.seed()),
      block_rows_(block_rows),
      at_sites_(spec.data().has_private_()),
      own_orders_(spec.data().partitions()) {
  if (!spec.data().mix().empty()) mix_.emplace(spec, rows_per_file, block_rows);
  const int64_t count = spec.data().partitions();
  const int64_t total = std::accumulate(rows_per_file.begin(), rows_per_file.end(), int64_t{0});
  int64_t file_start = 0;
  for (int64_t index = 0; index < count; ++index) {
    const int64_t per_step = RowsPerStep(spec, index);
    if (by_file_) {
      partitions_.push_back({file_start, 1, rows_per_file[index], per_step});
      file_start += rows_per_file[index];
    } else {
      partitions_.push_back({index, count, DivideUp(total - index, count), per_step});
    }
    steps_per_epoch_ = std::max(steps_per_epoch_, StepsPerEpochOf(static_cast<int>(index)));
    if (block_rows == 0 || !shuffle_ || mix_) continue;
    const Partition& own = partitions_.back();
    const BlockOrder::Layout layout{
        .rows = by_file_ ? Range{own.first_row, own.first_row + own.rows} : Range{0, total},
        .partition = by_file_ ? 0 : index,
        .partitions = own.stride,
        .block_rows = block_rows,
        .orders = at_sites_ ? 1 : count};
    block_orders_.push_back(std::make_unique<BlockOrder>(
        layout, Random(RandomUse::kRowOrder, {seed_, static_cast<uint64_t>(index)})));
  }
}

int64_t RowSchedule::CountRows(int64_t steps_done) const {
  if (mix_) return batch_size_;
  int64_t rows = 0;
  for (const Partition& own : partitions_) rows += own.Places(steps_done % steps_per_epoch_).size();
  return rows;
}

std::string RowSchedule::Description() const {
  // Sites must agree on the description, though their tables differ in size.
  const bool names_blocks = shuffle_ && block_rows_ > 0 && !at_sites_;
  return absl::StrCat("batch_size ", batch_size_, ", partitions ", partitions_.size(),
                      by_file_ ? " by file, " : ", ",
                      shuffle_ ? absl::StrCat("reshuffle with seed ", seed_) : "sequential",
                      names_blocks ? absl::StrCat(" in blocks of ", block_rows_, " rows") : "",
                      mix_ ? ", " + mix_->Description() : "");
}

void RowSchedule::AddRowsInBlocks(int partition, int64_t epoch, Range places,
                                  std::vector<int64_t>& rows) const {
  const Partition& own = partitions_[partition];
  if (shuffle_) {
    const int64_t before = epoch * own.rows;
    block_orders_[partition]->AddRows({before + places.begin, before + places.end}, rows);
    return;
  }
  for (int64_t at = places.begin; at < places.end; ++at) {
    rows.push_back(own.first_row + at * own.stride);
  }
}

std::vector<int64_t> RowSchedule::OrderOf(int partition, int64_t epoch) const {
  const Partition& own = partitions_[partition];
  std::vector<int64_t> order;
  if (block_rows_ > 0) {
    AddRowsInBlocks(partition, epoch, {0, own.rows}, order);
    return order;
  }
  order.resize(own.rows);
  for (int64_t at = 0; at < own.rows; ++at) order[at] = own.first_row + at * own.stride;
  Random random(RandomUse::kRowOrder,
                {seed_, static_cast<uint64_t>(partition), static_cast<uint64_t>(epoch)});
  if (shuffle_) random.Shuffle(order);
  return order;
}

RowSchedule::Orders RowSchedule::OrdersOf(int64_t epoch) const {
  Orders orders;
  for (int partition = 0; partition < std::ssize(partitions_); ++partition) {
    orders.push_back(OrderOf(partition, epoch));
  }
  return orders;
}

std::shared_ptr<const RowSchedule::Orders> RowSchedule::CachedOrdersOf(int64_t epoch) const {
  const std::scoped_lock lock(mutex_);
  if (cached_orders_ == nullptr || (shuffle_ && cached_epoch_ != epoch)) {
    cached_orders_.reset();
    cached_orders_ = std::make_shared<const Orders>(OrdersOf(epoch));
    cached_epoch_ = epoch;
  }
  return cached_orders_;
}

void RowSchedule::RowsOf(int64_t steps_done, std::vector<int64_t>& rows,
                         const stored::v1::Mix& mix) const {
  rows.clear();
  if (mix_) {
    for (int partition = 0; partition < std::ssize(partitions_); ++partition) {
      mix_->AddRows(mix, partition, steps_done, rows);
    }
    return;
  }
  if (block_rows_ > 0) {
    for (int partition = 0; partition < std::ssize(partitions_); ++partition) {
      AddRowsInBlocks(partition, steps_done / steps_per_epoch_,
                      partitions_[partition].Places(steps_done % steps_per_epoch_), rows);
    }
    return;
  }
  const std::shared_ptr<const Orders> orders = CachedOrdersOf(steps_done / steps_per_epoch_);
  for (size_t index = 0; index < partitions_.size(); ++index) {
    const auto [begin, end] = partitions_[index].Places(steps_done % steps_per_epoch_);
    rows.insert(rows.end(), (*orders)[index].begin() + begin, (*orders)[index].begin() + end);
  }
}

int64_t RowSchedule::CountRows(int partition, int64_t steps_done) const {
  if (mix_) return partitions_[partition].rows_per_step;
  return partitions_[partition].Places(steps_done % StepsPerEpochOf(partition)).size();
}

void RowSchedule::RowsOf(int partition, int64_t steps_done, std::vector<int64_t>& rows,
                         const stored::v1::Mix& mix) const {
  if (mix_) {
    rows.clear();
    mix_->AddRows(mix, partition, steps_done, rows);
    return;
  }
  const Partition& own = partitions_[partition];
  const int64_t steps = StepsPerEpochOf(partition);
  if (block_rows_ > 0) {
    rows.clear();
    AddRowsInBlocks(partition, steps_done / steps, own.Places(steps_done % steps), rows);
    return;
  }
  OwnOrder& order = own_orders_[partition];
  const std::scoped_lock lock(order.mutex);
  if (const int64_t epoch = shuffle_ ? steps_done / steps : 0; epoch != order.epoch) {
    order.rows = OrderOf(partition, epoch);
    order.epoch = epoch;
  }
  const auto [begin, end] = own.Places(steps_done % steps);
  rows.assign(order.rows.begin() + begin, order.rows.begin() + end);
}

}  // namespace muster
