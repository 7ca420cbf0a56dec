#include "worker/step/parameter_gatherer.h"

#include <algorithm>
#include <set>

#include "common/base/status.h"
#include "worker/base/slice.h"
#include "worker/step/rounded_weights.h"

namespace muster {
namespace {

// For each tensor of the training graph, whether both graphs may read it as bfloat16.
std::vector<bool> FindRounded(const Workload& workload) {
  const Graph& training = workload.model.training;
  const Graph& evaluation = workload.model.evaluation;
  std::vector<bool> rounded(training.tensors.size());
  if (workload.spec.precision() != v1::BFLOAT16) return rounded;
  std::set<std::string> exact_in_evaluation;
  const std::vector<bool> in_evaluation = FindReadRounded(evaluation);
  for (int index = 0; evaluation.IsTensor(index); ++index) {
    if (!in_evaluation[index]) exact_in_evaluation.insert(evaluation.tensors[index].names.front());
  }
  const std::vector<bool> in_training = FindReadRounded(training);
  for (int index = 0; training.IsTensor(index); ++index) {
    const GraphTensor& tensor = training.tensors[index];
    rounded[index] = in_training[index] && tensor.type == at::kFloat &&
                     !exact_in_evaluation.contains(tensor.names.front());
  }
  return rounded;
}

}  // namespace

ParameterGatherer::ParameterGatherer(const DeviceContext* context, CommQueue* comm, bool keep)
    : context_(context), comm_(comm), keep_(keep), tensors_(context->state.tensors()) {
  const std::vector<bool> rounded = FindRounded(context->workload);
  for (const SlotId id : {SlotId{0}, SlotId{SlotId::kFrozen}}) {
    for (int layer = 0; layer < context->shards->layout.layers(); ++layer)
      AddLayer(id, layer, rounded);
  }
}

void ParameterGatherer::AddLayer(SlotId id, int index, const std::vector<bool>& rounded) {
  const ShardLayout& layout = context_->shards->LayoutOf(id);
  const FlatLayout& flat = layout.flat();
  const Shard& shard = context_->shards->own();
  const int64_t size = layout.Block(index).size() * layout.shards();
  Layer& layer = layers_.emplace_back(id.slot == SlotId::kFrozen, layout.Block(index));
  int64_t exact = 0;
  for (const FlatLayout::Entry& entry : flat.EntriesOf(index)) {
    if (!rounded[entry.tensor]) exact += entry.range.size();
  }
  // Beyond this, sending the exact ones as well would cost more than rounding saves.
  if (4 * exact >= flat.RangeOf(index).size()) {
    layer.whole = BufferPool::Unbacked(size, context_->device());
    tensors_.merge(flat.LayerViews(index, layer.whole));
    return;
  }
  layer.whole = BufferPool::Unbacked(size / 2, context_->device());
  layer.exact = BufferPool::Unbacked(std::max(exact, kLineFloats), context_->device());
  const Range owned = layout.Owned(index, shard.index);
  int64_t place = 0;
  for (const FlatLayout::Entry& entry : flat.EntriesOf(index)) {
    at::Tensor& view = tensors_[flat.NamesOf(entry, 0).front()];
    if (rounded[entry.tensor]) {
      const int64_t begin = entry.range.begin - flat.RangeOf(index).begin;
      view = flat.ViewOf(entry, layer.whole.view(at::kBFloat16).narrow(0, begin, entry.size));
      continue;
    }
    view = flat.ViewOf(entry, layer.exact.narrow(0, place, entry.size));
    if (const Range part = Overlap(owned, entry.range); part.size() > 0) {
      const int64_t shift = place - entry.range.begin;
      layer.exact_parts.push_back({{part.begin - owned.begin, part.end - owned.begin},
                                   {part.begin + shift, part.end + shift}});
    }
    place += entry.range.size();
  }
}

std::vector<GatherPlan> ParameterGatherer::Plan(const Graph& graph, bool backward) const {
  const FlatLayout& layout = context_->workload.layout;
  return PlanGathers({&layout, &layout.frozen()}, graph, backward);
}

absl::Status ParameterGatherer::Gather(const Layer& layer, int slot) const {
  const at::Tensor source =
      Slice(context_->shards->own().Find({layer.is_frozen ? SlotId::kFrozen : slot}), layer.block);
  Collective& group = context_->own_group();
  if (!layer.exact.defined()) return group.AllGather(source, layer.whole);
  const at::Tensor all = layer.whole.view(at::kBFloat16);
  const int64_t block = source.numel();
  const at::Tensor own = Slice(all, {group.rank() * block, (group.rank() + 1) * block});
  MUSTER_RETURN_IF_ERROR(group.AllGather(own.copy_(source), all));
  layer.exact.zero_();
  for (const auto& [from, to] : layer.exact_parts)
    Slice(layer.exact, to).copy_(Slice(source, from));
  // As integers, since a sum with zeros then keeps every bit of any type.
  return group.AllReduce(layer.exact.view(at::kLong), ReduceOp::kSum);
}

absl::Status ParameterGatherer::Enter(std::span<const GatherPlan> plans, size_t plan,
                                      int64_t step) {
  for (const GatherPlan& soon : plans.subspan(plan, std::min<size_t>(2, plans.size() - plan))) {
    for (const int index : soon.needs) {
      Layer& layer = layers_[index];
      if (layer.ticket != 0) continue;
      pool_.Fill(layer.whole);
      if (layer.exact.defined()) exact_pool_.Fill(layer.exact);
      layer.ticket = comm_->Post([this, &layer, slot = slot_] { return Gather(layer, slot); });
    }
  }
  if (plan == 1) context_->Enter(Phase::kGather, step);
  // A validation is no part of a step.
  const PhaseClock::Scope timed(context_->clock,
                                step > 0 ? PhaseClock::kCommunication : PhaseClock::kNone);
  for (const int index : plans[plan].needs)
    MUSTER_RETURN_IF_ERROR(comm_->Await(layers_[index].ticket));
  return absl::OkStatus();
}

void ParameterGatherer::Leave(const GatherPlan& plan) {
  if (keep_) return;
  for (const int index : plan.frees) {
    Layer& layer = layers_[index];
    pool_.Reclaim(layer.whole);
    if (layer.exact.defined()) exact_pool_.Reclaim(layer.exact);
    layer.ticket = 0;
  }
}

void ParameterGatherer::ReadFrom(int slot) {
  if (std::exchange(slot_, slot) != slot) OnUpdate();
}

void ParameterGatherer::OnUpdate() {
  for (Layer& layer : layers_) layer.ticket = 0;
}

}  // namespace muster
