#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>

#include "muster/stored/v1/checkpoint.pb.h"
#include "muster/v1/job_spec.pb.h"
#include "worker/base/range.h"
#include "worker/data/order/block_order.h"

namespace muster {

// Draws the rows of a job with `data.mix`. Each partition has every so many rows of each source,
// goes through them in passes of its own, and fills its share of every batch by the weights.
//
// All that it needs of the past is a stored::v1::Mix: the weights, and how many rows had been drawn
// when they took over. For any number of threads.
class MixSchedule {
 public:
  // `rows_per_file` has a count for each path of each source, in the order of the spec.
  // `block_rows` is as for RowSchedule.
  MixSchedule(const v1::JobSpec& spec, std::span<const int64_t> rows_per_file, int64_t block_rows);

  // The settings that decide the rows, other than the weights and those of any schedule.
  std::string Description() const;

  // Returns the mix in which `weights` hold after the job's step `step`, when each partition has
  // taken `steps_of` it. `before` held until then, and is empty at the job's start.
  stored::v1::Mix Steer(const stored::v1::Mix& before, std::span<const double> weights,
                        int64_t step, absl::FunctionRef<int64_t(int partition)> steps_of) const;

  // Appends the partition's rows for its step that follows `steps_done`, in which `mix` must hold.
  void AddRows(const stored::v1::Mix& mix, int partition, int64_t steps_done,
               std::vector<int64_t>& rows) const;

 private:
  int partitions() const { return static_cast<int>(rows_per_step_.size()); }
  // How many rows the partition has drawn from each source in its first `steps`.
  std::vector<int64_t> Drawn(const stored::v1::Mix& mix, int partition, int64_t steps) const;

  // The rows of each source in the job's data set.
  std::vector<Range> sources_;
  std::vector<int64_t> rows_per_step_;
  bool shuffle_;
  uint64_t seed_;
  // One for each source of each partition, if the rows are shuffled in blocks.
  std::vector<std::shared_ptr<const BlockOrder>> block_orders_;
};

}  // namespace muster
