#include "worker/data/order/row_schedule.h"

#include <numeric>

#include <absl/strings/str_cat.h>

#include "common/base/random.h"
#include "common/spec/strategy_kind.h"

namespace muster {

RowSchedule::RowSchedule(const v1::JobSpec& spec, std::vector<int64_t> rows_per_file)
    : batch_size_(spec.batch_size()),
      by_file_(spec.data().partition_by_file() || spec.data().has_private_()),
      shuffle_(BalancingOf(spec) == nullptr ? spec.ordering().has_reshuffle()
                                            : BalancingOf(spec)->shuffle_first_epoch()),
      seed_(spec.seed()),
      own_orders_(spec.data().partitions()) {
  if (!spec.data().mix().empty()) mix_.emplace(spec, rows_per_file);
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
  }
}

int64_t RowSchedule::CountRows(int64_t steps_done) const {
  if (mix_) return batch_size_;
  int64_t rows = 0;
  for (const Partition& own : partitions_) rows += own.Places(steps_done % steps_per_epoch_).size();
  return rows;
}

std::string RowSchedule::Description() const {
  return absl::StrCat("batch_size ", batch_size_, ", partitions ", partitions_.size(),
                      by_file_ ? " by file, " : ", ",
                      shuffle_ ? absl::StrCat("reshuffle with seed ", seed_) : "sequential",
                      mix_ ? ", " + mix_->Description() : "");
}

std::vector<int64_t> RowSchedule::OrderOf(int partition, int64_t epoch) const {
  const Partition& own = partitions_[partition];
  std::vector<int64_t> order(own.rows);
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
