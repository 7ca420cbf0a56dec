#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include <absl/status/status.h>

#include "common/protocol/lane_shape.h"
#include "worker/data/order/order_link.h"
#include "worker/data/order/row_schedule.h"

namespace muster {

// One step of one lane.
struct LaneStep {
  const LaneShape* shape;
  int lane;
  int64_t epoch;
  // The step within the epoch, from 0.
  int64_t step;
};

// Gives each step's rows under a balancing ordering. A lane is the partitions that go through their
// epochs together: all of them, or under averaging each alone. The rows are a function of the job
// and the signs so far, as a RowSchedule's are of the job alone. For any number of threads.
class Lanes {
 public:
  // `length` is that of the vectors.
  Lanes(const v1::JobSpec& spec, const RowSchedule* schedule, int64_t length);

  int size() const { return static_cast<int>(shapes_.size()); }
  const LaneShape& shape(int index) const { return shapes_[index]; }
  // Whether the coordinator can hold the scans of all lanes together.
  absl::Status CheckSize() const;
  // Returns the ordering's state before the first step.
  stored::v1::Balance NewBalance() const;

  // Returns the orders of the lane's present epoch or an earlier one. Rising epochs are cheapest.
  std::shared_ptr<const RowSchedule::Orders> OrdersOf(int index, const stored::v1::Lane& lane,
                                                      int64_t epoch) const;
  // How many of `steps_done` are in the lane's epoch. At its length, the epoch must be ended first.
  int64_t StepsInEpoch(int index, const stored::v1::Lane& lane, int64_t steps_done) const {
    return steps_done - lane.epochs_size() * steps_per_epoch_[index];
  }
  bool EpochIsOver(int index, const stored::v1::Lane& lane, int64_t steps_done) const {
    return StepsInEpoch(index, lane, steps_done) == steps_per_epoch_[index];
  }
  LaneStep PlaceOf(int index, const stored::v1::Lane& lane, int64_t steps_done) const {
    return {&shapes_[index], index, lane.epochs_size(), StepsInEpoch(index, lane, steps_done)};
  }
  void RowsOf(int index, const stored::v1::Lane& lane, int64_t steps_done,
              std::vector<int64_t>& rows) const;

  absl::Status Open(OrderLink& link, int index, const stored::v1::Lane& lane,
                    int64_t steps_done) const;
  // Brings the lane's scan up to the step. If the server is out of reach, it stays as it is, and
  // the rows since will not be balanced.
  void Refresh(OrderLink& link, int index, stored::v1::Lane& lane, int64_t steps_done) const;
  // Takes the epoch's signs from the server, and opens the next there.
  absl::Status EndEpoch(OrderLink& link, int index, stored::v1::Lane& lane) const;

 private:
  struct Cached {
    std::shared_ptr<const RowSchedule::Orders> orders;
    int epoch = 0;
    uint32_t lineage = 0;
  };

  const RowSchedule* schedule_;
  std::vector<LaneShape> shapes_;
  std::vector<int64_t> steps_per_epoch_;
  mutable std::mutex mutex_;
  mutable std::vector<Cached> cache_;
};

}  // namespace muster
