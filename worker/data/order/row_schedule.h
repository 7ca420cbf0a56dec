#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "muster/v1/job_spec.pb.h"
#include "worker/base/range.h"
#include "worker/data/order/block_order.h"
#include "worker/data/order/mix_schedule.h"

namespace muster {

// A partition's share of the batch.
inline int64_t RowsPerStep(const v1::JobSpec& spec, int64_t partition) {
  return Share(spec.batch_size(), partition, spec.data().partitions()).size();
}

// Which rows each step uses: a function of the job and the step alone, so that no change of
// workers can lose or repeat a row. For any number of threads. Under a balancing ordering, only
// the orders of the first epoch count. With `data.mix`, the rows also follow from the weights so
// far, no step is short, and an epoch only measures the job's length.
class RowSchedule {
 public:
  // The rows of each partition, in the order of one epoch.
  using Orders = std::vector<std::vector<int64_t>>;

  // `block_rows` is not 0 for a table that is read from disk in blocks of so many rows. It is then
  // shuffled as BlockOrder says, and RowsOf never holds a whole epoch's order.
  RowSchedule(const v1::JobSpec& spec, std::vector<int64_t> rows_per_file, int64_t block_rows = 0);

  int64_t steps_per_epoch() const { return steps_per_epoch_; }
  // How many rows the step that follows `steps_done` has. None has fewer than an epoch's last.
  int64_t CountRows(int64_t steps_done) const;
  // All the settings that decide the rows.
  std::string Description() const;

  const std::optional<MixSchedule>& mix() const { return mix_; }

  // These two are not for a mix.
  std::vector<int64_t> OrderOf(int partition, int64_t epoch) const;
  Orders OrdersOf(int64_t epoch) const;
  // The global batch of the step that follows `steps_done`. A job with a mix must give that step's.
  void RowsOf(int64_t steps_done, std::vector<int64_t>& rows,
              const stored::v1::Mix& mix = {}) const;

  // Under averaging, each partition moves through its own epochs.
  int64_t CountRowsOf(int partition) const { return partitions_[partition].rows; }
  int64_t StepsPerEpochOf(int partition) const {
    return DivideUp(partitions_[partition].rows, partitions_[partition].rows_per_step);
  }
  int64_t CountRows(int partition, int64_t steps_done) const;
  // The partition must have rows.
  void RowsOf(int partition, int64_t steps_done, std::vector<int64_t>& rows,
              const stored::v1::Mix& mix = {}) const;

 private:
  struct Partition {
    // Where the rows of an epoch's `step` are in the partition's order.
    Range Places(int64_t step) const {
      return {std::min(step * rows_per_step, rows), std::min((step + 1) * rows_per_step, rows)};
    }

    int64_t first_row;
    int64_t stride;
    int64_t rows;
    int64_t rows_per_step;
  };
  // The epoch that a partition is in on its own, and the order of that. The devices of a group
  // share it.
  struct OwnOrder {
    std::mutex mutex;
    int64_t epoch = -1;
    std::vector<int64_t> rows;
  };

  std::shared_ptr<const Orders> CachedOrdersOf(int64_t epoch) const;
  // Appends the rows at `places` in the partition's order, for a table that is read in blocks.
  void AddRowsInBlocks(int partition, int64_t epoch, Range places,
                       std::vector<int64_t>& rows) const;

  std::vector<Partition> partitions_;
  int64_t steps_per_epoch_ = 0;
  int batch_size_;
  bool by_file_;
  bool shuffle_;
  uint64_t seed_;
  int64_t block_rows_;
  bool at_sites_;
  std::optional<MixSchedule> mix_;
  // One for each partition, if the rows are shuffled in blocks.
  std::vector<std::unique_ptr<BlockOrder>> block_orders_;

  mutable std::vector<OwnOrder> own_orders_;
  mutable std::mutex mutex_;
  mutable int64_t cached_epoch_ = -1;
  mutable std::shared_ptr<const Orders> cached_orders_;
};

}  // namespace muster
