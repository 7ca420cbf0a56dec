#include "worker/job/whole_snapshot.h"

#include "common/base/status.h"
#include "worker/base/allocate.h"
#include "worker/state/redistribute.h"

namespace muster {
namespace {

constexpr int kNoMore = -1;

// What the first device tells the others to send.
struct Request {
  int slot = kNoMore;
  FlatLayout::Entry entry;
};

// The request and the result count on the first device alone. The others learn the request.
absl::StatusOr<at::Tensor> Gather(const DeviceContext& context, Request& request) {
  MUSTER_RETURN_IF_ERROR(context.channel().Share(&request, sizeof(request), /*from=*/0));
  Want want{.rank = 0, .range = request.entry.values()};
  if (request.slot == kNoMore) return want.into;
  if (context.collective.rank() == 0) {
    want.into = AllocateZeros(want.range.size(), at::kFloat, context.device());
  }
  MUSTER_RETURN_IF_ERROR(Redistribute(context.channel(), *context.shards, request.slot,
                                      request.entry.layer, {&want, 1}));
  context.show_activity();
  return want.into;
}

absl::Status Serve(const DeviceContext& context) {
  Request request;
  do {
    MUSTER_RETURN_IF_ERROR(Gather(context, request).status());
  } while (request.slot != kNoMore);
  return absl::OkStatus();
}

}  // namespace

absl::Status WithWholeSnapshot(const DeviceContext& context,
                               absl::FunctionRef<absl::Status(const Snapshot&)> use) {
  const bool first = context.collective.rank() == 0;
  if (context.shards == nullptr) return first ? use(context.state.View()) : absl::OkStatus();
  if (!first) return Serve(context);

  absl::Status group;
  const absl::Status used = use(context.state.View(
      [&](int slot, const FlatLayout::Entry& entry) -> absl::StatusOr<at::Tensor> {
        Request request{slot, entry};
        auto values = Gather(context, request);
        group.Update(values.status());
        return values.ok() ? values : absl::AbortedError(values.status().message());
      }));
  MUSTER_RETURN_IF_ERROR(group);
  Request no_more;
  const absl::Status ended = Gather(context, no_more).status();
  return used.ok() ? ended : used;
}

}  // namespace muster
