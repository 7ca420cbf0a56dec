#include "worker/data/order/lanes.h"

#include <algorithm>

#include <absl/crc/crc32c.h>

#include "common/base/status.h"
#include "common/spec/strategy_kind.h"

namespace muster {
namespace {

using stored::v1::Lane;

uint32_t LineageOf(const Lane& lane, int64_t epoch) {
  return epoch == 0 ? 0 : lane.epochs(static_cast<int>(epoch) - 1).lineage();
}

// A plus sends the first row of a pair to the front and the second to the back, and a minus the
// other way round. An odd last row takes the middle. Without `pairs`, a plus sends a row to the
// front and a minus to the back. The signs start at bit `first`.
std::vector<int64_t> Reorder(const std::vector<int64_t>& order, bool pairs, std::string_view signs,
                             int64_t first) {
  std::vector<int64_t> next(order.size());
  auto front = next.begin();
  auto back = next.rbegin();
  const int64_t count = std::ssize(order) / (pairs ? 2 : 1);
  for (int64_t index = 0; index < count; ++index) {
    const int minus = IsMinus(signs, first + index) ? 1 : 0;
    if (pairs) {
      *front++ = order[2 * index + minus];
      *back++ = order[2 * index + 1 - minus];
    } else {
      (minus == 1 ? *back++ : *front++) = order[index];
    }
  }
  if (pairs && order.size() % 2 == 1) *front = order.back();
  return next;
}

}  // namespace

Lanes::Lanes(const v1::JobSpec& spec, const RowSchedule* schedule, int64_t length)
    : schedule_(schedule), shapes_(Averages(spec) ? spec.data().partitions() : 1), cache_(size()) {
  for (int index = 0; index < spec.data().partitions(); ++index) {
    LaneShape::Partition& partition = *shapes_[index % size()].add_partitions();
    partition.set_rows(schedule->CountRowsOf(index));
    partition.set_rows_per_step(RowsPerStep(spec, index));
  }
  for (LaneShape& shape : shapes_) {
    shape.set_length(length);
    shape.set_pairs(!spec.ordering().has_grab());
    shape.set_shared_sum(spec.ordering().has_cd_grab());
    steps_per_epoch_.push_back(StepsPerEpoch(shape));
  }
}

absl::Status Lanes::CheckSize() const {
  LaneShape all;
  for (const LaneShape& shape : shapes_) all.MergeFrom(shape);
  return CheckLaneShape(all);
}

stored::v1::Balance Lanes::NewBalance() const {
  stored::v1::Balance balance;
  balance.set_format_version(1);
  while (balance.lanes_size() < size()) balance.add_lanes();
  return balance;
}

std::shared_ptr<const RowSchedule::Orders> Lanes::OrdersOf(int index, const Lane& lane,
                                                           int64_t epoch) const {
  const std::scoped_lock lock(mutex_);
  Cached& cached = cache_[index];
  if (cached.orders == nullptr || cached.epoch > epoch ||
      cached.lineage != LineageOf(lane, cached.epoch)) {
    cached = {std::make_shared<const RowSchedule::Orders>(
        size() > 1 ? RowSchedule::Orders{schedule_->OrderOf(index, 0)} : schedule_->OrdersOf(0))};
  }
  while (cached.epoch < epoch) {
    const Lane::Epoch& ended = lane.epochs(cached.epoch);
    const std::vector<int64_t> offsets = SignOffsets(shape(index));
    auto next = std::make_shared<RowSchedule::Orders>();
    for (const std::vector<int64_t>& order : *cached.orders) {
      next->push_back(Reorder(order, shape(index).pairs(), ended.signs(), offsets[next->size()]));
    }
    cached = {std::move(next), cached.epoch + 1, ended.lineage()};
  }
  return cached.orders;
}

void Lanes::RowsOf(int index, const Lane& lane, int64_t steps_done,
                   std::vector<int64_t>& rows) const {
  const auto orders = OrdersOf(index, lane, lane.epochs_size());
  const int64_t step = StepsInEpoch(index, lane, steps_done);
  rows.clear();
  for (auto order = orders->begin(); const auto& partition : shape(index).partitions()) {
    rows.insert(rows.end(), order->begin() + RowsDone(partition, step),
                order->begin() + RowsDone(partition, step + 1));
    ++order;
  }
}

absl::Status Lanes::Open(OrderLink& link, int index, const Lane& lane, int64_t steps_done) const {
  return link.Open(index, shape(index), lane, StepsInEpoch(index, lane, steps_done));
}

void Lanes::Refresh(OrderLink& link, int index, Lane& lane, int64_t steps_done) const {
  absl::StatusOr<stored::v1::Scan> scan =
      link.Collect(index, StepsInEpoch(index, lane, steps_done));
  if (scan.ok()) *lane.mutable_scan() = *std::move(scan);
}

absl::Status Lanes::EndEpoch(OrderLink& link, int index, Lane& lane) const {
  MUSTER_ASSIGN_OR_RETURN(const stored::v1::Scan scan,
                          link.Collect(index, steps_per_epoch_[index]));
  const absl::crc32c_t before{LineageOf(lane, lane.epochs_size())};
  Lane::Epoch& ended = *lane.add_epochs();
  ended.set_signs(scan.signs());
  ended.set_lineage(static_cast<uint32_t>(absl::ExtendCrc32c(before, scan.signs())));
  lane.clear_scan();
  for (const stored::v1::Scan::Centre& centre : scan.centres()) {
    auto& mean = *lane.mutable_scan()->add_centres()->mutable_mean();
    const auto count = static_cast<double>(std::max<int64_t>(centre.count(), 1));
    for (const double sum : centre.sum()) mean.Add(static_cast<float>(sum / count));
  }
  return link.Open(index, shape(index), lane, /*steps=*/0);
}

}  // namespace muster
