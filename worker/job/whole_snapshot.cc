#include "worker/job/whole_snapshot.h"

#include "common/base/status.h"
#include "worker/base/allocate.h"

namespace muster {
namespace {

// What the first device tells the others to send.
struct Request {
  bool is_last = true;
  SlotId id;
  FlatLayout::Entry entry;
};

// The request and the result count on the first device alone. The others learn the request.
absl::StatusOr<at::Tensor> Gather(const DeviceContext& context, const ShardDirectory& directory,
                                  Request& request) {
  MUSTER_RETURN_IF_ERROR(context.channel().Share(&request, sizeof(request), /*from=*/0));
  Want want{.rank = 0, .range = request.entry.values()};
  if (request.is_last) return want.into;
  if (context.collective.rank() == 0) {
    want.into = AllocateZeros(want.range.size(), at::kFloat, context.channel().device());
  }
  MUSTER_RETURN_IF_ERROR(Redistribute(context.channel(), directory, *context.shards, request.id,
                                      request.entry.layer, {&want, 1}));
  context.show_activity();
  return want.into;
}

absl::Status Serve(const DeviceContext& context, const ShardDirectory& directory) {
  Request request;
  do {
    MUSTER_RETURN_IF_ERROR(Gather(context, directory, request).status());
  } while (!request.is_last);
  return absl::OkStatus();
}

}  // namespace

absl::Status WithWholeSnapshot(const DeviceContext& context,
                               absl::FunctionRef<absl::Status(const Snapshot&)> use) {
  const bool first = context.collective.rank() == 0;
  if (context.shards == nullptr) return first ? use(context.state.View()) : absl::OkStatus();
  MUSTER_ASSIGN_OR_RETURN(const ShardDirectory directory, context.FindShards());
  if (!first) return Serve(context, directory);

  absl::Status group;
  const auto load = [&](SlotId id, const FlatLayout::Entry& entry) -> absl::StatusOr<at::Tensor> {
    Request request{false, id, entry};
    auto values = Gather(context, directory, request);
    group.Update(values.status());
    return values.ok() ? values : absl::AbortedError(values.status().message());
  };
  Snapshot snapshot = context.state.View(directory.partitions(), load);
  if (!context.shards->held.empty() && context.shards->own().result.defined()) {
    snapshot.result = context.state
                          .View([&](SlotId id, const FlatLayout::Entry& entry) {
                            return load(id.slot == 0 ? SlotId{SlotId::kResult} : id, entry);
                          })
                          .model;
  }
  const absl::Status used = use(snapshot);
  MUSTER_RETURN_IF_ERROR(group);
  Request no_more;
  const absl::Status ended = Gather(context, directory, no_more).status();
  return used.ok() ? ended : used;
}

}  // namespace muster
