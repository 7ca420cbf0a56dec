#include "worker/step/gradient_scatter.h"

#include "common/base/status.h"
#include "worker/base/allocate.h"
#include "worker/base/slice.h"
#include "worker/step/gather_plan.h"

namespace muster {

GradientScatter::GradientScatter(const DeviceContext* context, CommQueue* comm, CommQueue* across,
                                 bool keep)
    : context_(context), comm_(comm), across_(across), keep_(keep) {
  const ShardLayout& layout = context->shards->layout;
  if (across != nullptr) cross_sum_.emplace(&context->collective, context->groups, layout);
  const FlatLayout& flat = layout.flat();
  for (int layer = 0; layer < layout.layers(); ++layer) {
    const at::Tensor& whole = layers_.emplace_back(
        BufferPool::Unbacked(layout.Block(layer).size() * layout.shards(), context->device()));
    gradients_.merge(flat.LayerViews(layer, whole));
    std::vector<at::Tensor>& paddings = paddings_.emplace_back();
    const int64_t start = flat.RangeOf(layer).begin;
    for (const FlatLayout::Entry& entry : flat.EntriesOf(layer)) {
      const bool last = entry.range.end == flat.RangeOf(layer).end;
      const Range padding{entry.values().end - start,
                          last ? whole.numel() : entry.range.end - start};
      if (padding.size() > 0) paddings.push_back(Slice(whole, padding));
    }
  }
  for (GatherPlan& plan : PlanGathers({&flat}, flat.graph(), /*backward=*/false)) {
    first_written_.push_back(std::move(plan.frees));
  }
  for (Shard& shard : context->shards->held) {
    if (!shard.gradient.defined()) {
      shard.gradient = AllocateZeros(layout.size(), at::kFloat, context->device());
    }
  }
  if (context->compresses()) {
    compressed_ = layers_.front().new_empty({0}, at::kBFloat16);
  }
}

absl::Status GradientScatter::Enter(int layer) {
  // One layer may be on its way while the next is computed, unless it is the same from an earlier
  // pass.
  for (const int written : first_written_[layer]) {
    while (sent_.size() > 1 || (!sent_.empty() && sent_.front().layer == written)) {
      const PhaseClock::Scope timed(context_->clock, PhaseClock::kCommunication);
      MUSTER_RETURN_IF_ERROR(comm_->Await(sent_.front().ticket));
      pool_.Reclaim(layers_[sent_.front().layer]);
      sent_.pop_front();
    }
    pool_.Fill(layers_[written]);
  }
  return absl::OkStatus();
}

absl::Status GradientScatter::Send(int layer, bool add, bool last, Trailer& trailer) {
  if (layers_[layer].numel() == 0) return absl::OkStatus();
  for (const at::Tensor& padding : paddings_[layer]) padding.zero_();
  trailer.CheckFinite(layers_[layer]);
  // The layer before has had a whole backward pass in which to arrive.
  MUSTER_RETURN_IF_ERROR(SumAcrossGroups());
  const int64_t ticket = comm_->Post([this, layer, add] { return Scatter(layer, add); });
  if (!keep_) sent_.push_back({layer, ticket});
  if (last && across_ != nullptr) to_cross_ = {layer, ticket};
  return absl::OkStatus();
}

absl::Status GradientScatter::SumAcrossGroups() {
  if (!to_cross_) return absl::OkStatus();
  const Sent sent = *std::exchange(to_cross_, std::nullopt);
  const PhaseClock::Scope timed(context_->clock, PhaseClock::kCommunication);
  MUSTER_RETURN_IF_ERROR(comm_->Await(sent.ticket));
  across_->Post([this, range = context_->workload.layout.RangeOf(sent.layer)] {
    return cross_sum_->Sum(context_->shards->own().gradient, range,
                           context_->compresses() ? at::kBFloat16 : at::kFloat);
  });
  return absl::OkStatus();
}

absl::Status GradientScatter::Scatter(int layer, bool add) {
  Collective& collective = context_->own_group();
  const Range block = context_->shards->layout.Block(layer);
  const at::Tensor own = Slice(context_->shards->own().gradient, block);
  at::Tensor all = layers_[layer];
  if (compressed_.defined()) {
    all = compressed_.resize_(all.sizes()).copy_(all);
  } else if (!add) {
    return collective.ReduceScatter(all, own, ReduceOp::kSum);
  }
  const int64_t begin = collective.rank() * block.size();
  const at::Tensor sum = Slice(all, {begin, begin + block.size()});
  MUSTER_RETURN_IF_ERROR(collective.ReduceScatter(all, sum, ReduceOp::kSum));
  if (add) {
    own.add_(sum);
  } else {
    own.copy_(sum);
  }
  return absl::OkStatus();
}

absl::Status GradientScatter::Finish() {
  DeviceShards& shards = *context_->shards;
  // All shards have a copy, or none does.
  if (shards.copy_holder < 0) return SumAcrossGroups();
  const std::vector<Transfer> sends = {{shards.copy_holder, shards.own().gradient}};
  std::vector<Transfer> receives;
  for (const Shard& shard : shards.held) {
    if (shard.is_copy) receives.push_back({shard.index, shard.gradient});
  }
  comm_->Post([&group = context_->own_group(), sends, receives] {
    return group.Exchange(sends, receives);
  });
  return absl::OkStatus();
}

}  // namespace muster
