#include "worker/step/parameter_gatherer.h"

#include <algorithm>

#include "common/base/status.h"
#include "worker/base/slice.h"

namespace muster {

ParameterGatherer::ParameterGatherer(const DeviceContext* context, CommQueue* comm, bool keep)
    : context_(context), comm_(comm), keep_(keep), tensors_(context->state.tensors()) {
  const ShardLayout& layout = *context->shards->layout;
  for (int layer = 0; layer < layout.layers(); ++layer) {
    layers_.push_back(
        BufferPool::Unbacked(layout.Block(layer).size() * layout.shards(), context->device()));
    tensors_.merge(layout.flat().LayerViews(layer, layers_.back()));
  }
  tickets_.resize(layers_.size());
}

void ParameterGatherer::Fetch(int layer) {
  if (tickets_[layer] != 0) return;
  pool_.Fill(layers_[layer]);
  DeviceShards& shards = *context_->shards;
  Collective& collective = context_->collective;
  const at::Tensor own =
      Slice(shards.Find(collective.rank()).slots[0], shards.layout->Block(layer));
  tickets_[layer] = comm_->Post(
      [&collective, own, all = layers_[layer]] { return collective.AllGather(own, all); });
}

absl::Status ParameterGatherer::Enter(std::span<const GatherPlan> plans, size_t plan,
                                      int64_t step) {
  for (const GatherPlan& soon : plans.subspan(plan, std::min<size_t>(2, plans.size() - plan))) {
    for (const int layer : soon.needs) Fetch(layer);
  }
  if (plan == 1) context_->Enter(Phase::kGather, step);
  // A validation is no part of a step.
  const PhaseClock::Scope timed(context_->clock,
                                step > 0 ? PhaseClock::kCommunication : PhaseClock::kNone);
  for (const int layer : plans[plan].needs) MUSTER_RETURN_IF_ERROR(comm_->Await(tickets_[layer]));
  return absl::OkStatus();
}

void ParameterGatherer::Leave(const GatherPlan& plan) {
  if (keep_) return;
  for (const int layer : plan.frees) {
    pool_.Reclaim(layers_[layer]);
    tickets_[layer] = 0;
  }
}

void ParameterGatherer::OnUpdate() { std::ranges::fill(tickets_, 0); }

}  // namespace muster
