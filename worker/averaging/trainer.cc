#include "worker/averaging/trainer.h"

#include <ATen/ops/zeros.h>

#include "common/base/random.h"
#include "worker/base/allocate.h"
#include "worker/step/update.h"

namespace muster {
namespace {

using enum kernels::TrailerSlot;

TensorsByName WorkingTensors(const FlatLayout& layout, const at::Tensor& parameters,
                             const TrainingState& shared) {
  TensorsByName tensors = layout.Views(parameters);
  for (const GraphTensor& tensor : layout.graph().tensors) {
    const auto found = shared.tensors().find(tensor.names.front());
    if (tensor.role == TensorRole::kTrained || found == shared.tensors().end()) continue;
    tensors[found->first] =
        found->second.to(parameters.device(), tensor.type, /*non_blocking=*/false,
                         /*copy=*/tensor.role == TensorRole::kBuffer);
  }
  return tensors;
}

// A bool on the device. One that stays infinite or NaN has not changed, and is no fault.
at::Tensor TurnedNonFinite(const Executor::Buffer& buffer) {
  return buffer.working.isfinite().logical_not().logical_and(buffer.original.isfinite()).any();
}

}  // namespace

Trainer::Trainer(const RoundContext* context, const TrainingState& shared, int device)
    : context_(context),
      device_(context->backend.devices()[device]),
      flat_(AllocateBuffers(context->workload.layout, context->workload.layout.size(), device_)),
      tensors_(WorkingTensors(context->workload.layout, flat_[0], shared)),
      gradient_(AllocateZeros(flat_[0].numel(), at::kFloat, device_)),
      message_(AllocateZeros(flat_[0].numel(), at::kFloat, device_)),
      slots_(at::zeros({kTrailerSlots}, gradient_.options())),
      loss_{slots_[kLoss], slots_[kCount]},
      batch_(context->workload.data.train.get(), device_),
      sketcher_(context->order_link == nullptr
                    ? nullptr
                    : std::make_unique<Sketcher>(context->workload.model.training,
                                                 &context->workload.sketch, device_,
                                                 context->order_link, &clock_)),
      executor_(context->workload.model.training, tensors_,
                context->workload.layout.Views(gradient_),
                context->workload.Options(device_, /*training=*/true, sketcher_.get())),
      // A balancing ordering reads each step's vectors back, and must see each step only once.
      queue_(sketcher_ == nullptr ? context->backend.MakeStepQueue(device, /*collective=*/nullptr)
                                  : nullptr) {}

void Trainer::LoadBuffers(const TrainingState& shared) {
  for (const GraphTensor& tensor : context_->workload.model.training.tensors) {
    if (tensor.role != TensorRole::kBuffer) continue;
    tensors_.at(tensor.names.front()).copy_(shared.tensors().at(tensor.names.front()));
  }
}

void Trainer::Backpropagate(const Step& step, Host host) {
  const Workload& workload = context_->workload;
  slots_.zero_();
  executor_.BeginStep();
  for (const Range pass :
       PassesOf(workload.passes, std::ssize(step.rows), /*rank=*/0, /*devices=*/1)) {
    clock_.Switch(PhaseClock::kData);
    batch_.Gather(Part(std::span(step.rows), pass));
    clock_.Switch(PhaseClock::kForwardBackward);
    if (sketcher_ != nullptr) sketcher_->BeginPass(step.place, pass);
    executor_.Forward(
        batch_.Deliver(),
        {Random(RandomUse::kPass, {step.key, static_cast<uint64_t>(pass.begin)}).Next()});
    workload.loss->Add(executor_.outputs(), batch_, loss_, host);
    for (int layer = executor_.layers() - 1; layer >= 0; --layer) executor_.BackwardLayer(layer);
    if (sketcher_ != nullptr) sketcher_->EndPass();
  }
  for (const FlatLayout::Entry& entry : workload.layout.entries()) {
    executor_.FinishGradient(entry.tensor);
  }
  for (const at::Tensor& values : {loss_.sum, gradient_}) {
    context_->backend.FlagNonFinite(values.const_data_ptr<float>(), values.numel(),
                                    slots_.mutable_data_ptr<float>() + kNonFinite);
  }
  for (const Executor::Buffer& buffer : executor_.buffers()) {
    if (buffer.working.is_floating_point()) slots_[kNonFinite].add_(TurnedNonFinite(buffer));
  }
}

Trainer::Outcome Trainer::ComputeGradient(const Step& step) {
  const PhaseClock::Scope timed(clock_, PhaseClock::kForwardBackward);
  Backpropagate(step, Host::kMayWait);
  const at::Tensor on_host = slots_.cpu();
  const auto* slots = on_host.const_data_ptr<float>();
  return {.loss = slots[kLoss], .count = slots[kCount], .finite = slots[kNonFinite] == 0};
}

void Trainer::KeepBuffers() {
  for (const auto& [original, working] : executor_.buffers()) original.copy_(working);
}

Trainer::Outcome Trainer::Take(const Step& step, const kernels::UpdateBuffers& buffers,
                               absl::FunctionRef<const Step*()> next) {
  if (queue_ != nullptr) {
    const PhaseClock::Scope timed(clock_, PhaseClock::kForwardBackward);
    if (!ahead_) Queue(step, buffers);
    const Step* following = next();
    ahead_ = following != nullptr;
    if (ahead_) Queue(*following, buffers);
    if (const std::optional<Outcome> outcome = Await()) return *outcome;
  }
  Outcome outcome = ComputeGradient(step);
  outcome.skipped = !DecideAndUpdate(context_->workload, context_->backend, step.change, buffers,
                                     {gradient_, outcome.count, outcome.finite});
  if (!outcome.skipped) KeepBuffers();
  return outcome;
}

void Trainer::Queue(const Step& step, const kernels::UpdateBuffers& buffers) {
  Backpropagate(step, Host::kRunsAhead);
  queue_->DecideStep(slots_, gradient_, context_->workload.spec.optimizer().clip_norm());
  QueueUpdate(context_->workload, *queue_, step.change, buffers, gradient_);
  for (const auto& [original, working] : executor_.buffers()) {
    original.copy_(original.where(queue_->held(), working));
  }
  queue_->EndStep();
}

std::optional<Trainer::Outcome> Trainer::Await() {
  // Only a sum can fail, and this queue makes none.
  const kernels::StepDecision decision = queue_->Await().value().decision;
  if (!decision.held)
    return Outcome{.loss = decision.loss * decision.count, .count = decision.count};
  if (std::exchange(ahead_, false)) queue_->Await().IgnoreError();
  queue_->Resume();
  return std::nullopt;
}

}  // namespace muster
