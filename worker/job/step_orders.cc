#include "worker/job/step_orders.h"

#include "common/base/status.h"

namespace muster {
namespace {

using stored::v1::Lane;

absl::Status ChangeLane(const DeviceContext& context,
                        absl::FunctionRef<absl::Status(const Lanes&, Lane&)> change) {
  if (context.order_link == nullptr) return absl::OkStatus();
  const PhaseClock::Scope timed(context.clock, PhaseClock::kOrdering);
  context.order_link->Flush();
  stored::v1::Balance balance;
  if (context.collective.rank() == 0) {
    balance = *context.state.balance();
    MUSTER_RETURN_IF_ERROR(change(*context.workload.lanes, *balance.mutable_lanes(0)));
  }
  MUSTER_RETURN_IF_ERROR(context.channel().Share(balance, /*from=*/0));
  if (context.keeps_state()) context.state.set_balance(std::move(balance));
  return context.collective.MeetLocalDevices();
}

}  // namespace

absl::Status OpenOrders(const DeviceContext& context, int64_t steps_done) {
  return ChangeLane(context, [&](const Lanes& lanes, const Lane& lane) {
    return lanes.Open(*context.order_link, 0, lane, steps_done);
  });
}

absl::Status AwaitOrders(const DeviceContext& context, int64_t steps_done) {
  if (context.order_link == nullptr ||
      !context.workload.lanes->EpochIsOver(0, context.state.balance()->lanes(0), steps_done)) {
    return absl::OkStatus();
  }
  return ChangeLane(context, [&](const Lanes& lanes, Lane& lane) {
    return lanes.EndEpoch(*context.order_link, 0, lane);
  });
}

absl::Status RefreshOrders(const DeviceContext& context, int64_t steps_done) {
  return ChangeLane(context, [&](const Lanes& lanes, Lane& lane) {
    lanes.Refresh(*context.order_link, 0, lane, steps_done);
    return absl::OkStatus();
  });
}

}  // namespace muster
