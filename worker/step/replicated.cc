#include "worker/step/replicated.h"

#include "common/base/status.h"
#include "worker/base/slice.h"
#include "worker/step/backpropagation.h"
#include "worker/step/decide_step.h"
#include "worker/step/update.h"

namespace muster {

ReplicatedEngine::ReplicatedEngine(const DeviceContext& context, const TensorsByName& tensors)
    : context_(context),
      layout_(context.workload.layout),
      batcher_(&context_),
      sum_(&context_),
      executor_(context.workload.model.training, tensors, layout_.Views(sum_.gradient()),
                batcher_.TrainingOptions()) {
  if (!context.workload.matrices.empty()) directions_.emplace(&context_);
}

absl::StatusOr<StepResult> ReplicatedEngine::Step(const StepRequest& request,
                                                  NextRequest /*next*/) {
  context_.Enter(Phase::kForward, request.step);
  const PhaseClock::Scope timed(context_.clock, PhaseClock::kForwardBackward);
  Backpropagate(request.step);
  sum_.trailer().Raise(request.flags);

  context_.Enter(Phase::kExchange, request.step);
  context_.clock.Switch(PhaseClock::kCommunication);
  const Collective& group = context_.collective;
  const auto prefetch = [&] {
    // A lone CPU waits for nobody, and its update would push the batch out of the cache.
    if (group.size() > 1 || !context_.backend.shares_memory()) batcher_.Prepare(request.step + 1);
  };
  const bool more_collectives = request.change.clip_norm > 0 || directions_.has_value();
  MUSTER_ASSIGN_OR_RETURN(const std::vector<at::Tensor> parts,
                          sum_.Finish(more_collectives, prefetch));
  MUSTER_ASSIGN_OR_RETURN(
      const StepResult result, DecideStep(context_, request, sum_.trailer(), parts, [&] {
        const Range own = Share(layout_.size(), group.rank(), group.size(), kLineFloats);
        std::vector<at::Tensor> gradients;
        gradients.reserve(parts.size());
        for (const at::Tensor& part : parts) gradients.push_back(sum_.GradientIn(part, own));
        return context_.backend.SumOfSquares(gradients);
      }));
  if (directions_ && !result.change.skipped) {
    const Range own = context_.own_slice();
    MUSTER_RETURN_IF_ERROR(directions_->Compute(result.change,
                                                Slice(context_.state.slots()[1], own), parts,
                                                sum_.first_gradient() + own.begin));
  }

  context_.Enter(Phase::kUpdate, request.step);
  context_.clock.Switch(PhaseClock::kUpdate);
  if (!result.change.skipped) Apply(result.change, request.anchor, parts);
  MUSTER_RETURN_IF_ERROR(context_.collective.MeetLocalDevices());
  return result;
}

void ReplicatedEngine::Backpropagate(int64_t step) {
  batcher_.Prepare(step);
  Backpropagation{layout_, batcher_, sum_.trailer()}.Run(
      executor_, [&](int layer) { sum_.OnLayerFinished(layer); });
}

absl::StatusOr<StepResult> ReplicatedEngine::ComputeGradient(int64_t step) {
  const PhaseClock::Scope timed(context_.clock, PhaseClock::kForwardBackward);
  Backpropagate(step);
  return KeepBuffersOnly(sum_.trailer(), executor_);
}

std::unique_ptr<Evaluator> ReplicatedEngine::MakeEvaluator(int slot) {
  TensorsByName tensors = layout_.Views(context_.state.slots()[slot]);
  tensors.insert(context_.state.tensors().begin(), context_.state.tensors().end());
  return std::make_unique<Evaluator>(context_, tensors);
}

void ReplicatedEngine::Apply(const Change& change, const float* anchor,
                             std::span<const at::Tensor> parts) {
  const Range own = context_.own_slice();
  kernels::UpdateBuffers buffers = context_.state.Buffers();
  buffers.anchor = anchor;
  Update(context_.workload, context_.backend, change, own,
         SliceBuffers(buffers, own.begin, own.size()), parts, sum_.first_gradient() + own.begin,
         directions_ ? directions_->values().const_data_ptr<float>() : nullptr);
  sum_.trailer().ApplyBufferChanges(executor_.buffers(), parts);
}

}  // namespace muster
