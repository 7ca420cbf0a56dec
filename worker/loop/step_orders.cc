#include "worker/loop/step_orders.h"

#include "common/status.h"
#include "worker/loop/heal.h"
#include "worker/ordering/lane_news.h"

namespace muster {
namespace {

using stored::v1::Lane;

// Changes the lane on the first device, and sends the others what is new. Unless `alike`, their
// lanes may differ, and it sends all.
absl::Status ChangeLane(const DeviceContext& context, bool alike,
                        absl::FunctionRef<absl::Status(const Lanes&, Lane&)> change) {
  if (context.order_link == nullptr) return absl::OkStatus();
  const PhaseClock::Scope timed(context.clock, PhaseClock::kOrdering);
  context.order_link->Flush();
  const bool first = context.collective.rank() == 0;
  stored::v1::Balance balance;
  if (context.keeps_state()) balance = *context.state.balance();
  Lane news;
  if (first) {
    MUSTER_RETURN_IF_ERROR(change(*context.workload.lanes, *balance.mutable_lanes(0)));
    news = NewsOf(alike ? context.state.balance()->lanes(0) : Lane::default_instance(),
                  balance.lanes(0));
  }
  MUSTER_RETURN_IF_ERROR(BroadcastMessage(context, news, /*root=*/0));
  if (context.keeps_state()) {
    if (!first && !alike) balance.mutable_lanes(0)->Clear();
    if (!first) TakeNews(news, *balance.mutable_lanes(0));
    context.state.set_balance(std::move(balance));
  }
  return context.collective.MeetLocalDevices();
}

}  // namespace

absl::Status OpenOrders(const DeviceContext& context, int64_t steps_done) {
  return ChangeLane(context, /*alike=*/false, [&](const Lanes& lanes, const Lane& lane) {
    return lanes.Open(*context.order_link, 0, lane, steps_done);
  });
}

absl::Status AwaitOrders(const DeviceContext& context, int64_t steps_done) {
  if (context.order_link == nullptr ||
      !context.workload.lanes->EpochIsOver(0, context.state.balance()->lanes(0), steps_done)) {
    return absl::OkStatus();
  }
  return ChangeLane(context, /*alike=*/true, [&](const Lanes& lanes, Lane& lane) {
    return lanes.EndEpoch(*context.order_link, 0, lane);
  });
}

absl::Status RefreshOrders(const DeviceContext& context, int64_t steps_done) {
  return ChangeLane(context, /*alike=*/true, [&](const Lanes& lanes, Lane& lane) {
    lanes.Refresh(*context.order_link, 0, lane, steps_done);
    return absl::OkStatus();
  });
}

}  // namespace muster
