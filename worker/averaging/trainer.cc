#include "worker/averaging/trainer.h"

#include <cmath>

#include <ATen/ops/zeros.h>

#include "common/random.h"
#include "worker/device/allocate.h"
#include "worker/device/catch_errors.h"

namespace muster {
namespace {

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

// One that stays infinite or NaN has not changed, and is no fault.
bool StayedFinite(const Executor::Buffer& buffer) {
  if (!buffer.working.is_floating_point()) return true;
  return buffer.working.isfinite()
      .logical_or(buffer.original.isfinite().logical_not())
      .all()
      .item<bool>();
}

}  // namespace

Trainer::Trainer(const RoundContext* context, const TrainingState& shared, int device)
    : context_(context),
      device_(context->backend.devices()[device]),
      flat_(AllocateBuffers(context->workload.layout, context->workload.layout.size(), device_)),
      tensors_(WorkingTensors(context->workload.layout, flat_[0], shared)),
      gradient_(AllocateZeros(flat_[0].numel(), at::kFloat, device_)),
      message_(AllocateZeros(flat_[0].numel(), at::kFloat, device_)),
      outcome_(at::zeros({2}, gradient_.options())),
      batch_(context->workload.data.train.get(), device_),
      sketcher_(context->order_link == nullptr
                    ? nullptr
                    : std::make_unique<Sketcher>(context->workload.model.training,
                                                 &context->workload.sketch, device_,
                                                 context->order_link, &clock_)),
      executor_(context->workload.model.training, tensors_,
                context->workload.layout.Views(gradient_),
                context->workload.Options(device_, /*training=*/true, sketcher_.get())) {}

void Trainer::LoadBuffers(const TrainingState& shared) {
  for (const GraphTensor& tensor : context_->workload.model.training.tensors) {
    if (tensor.role != TensorRole::kBuffer) continue;
    tensors_.at(tensor.names.front()).copy_(shared.tensors().at(tensor.names.front()));
  }
}

Trainer::Loss Trainer::ComputeGradient(std::span<const int64_t> rows, uint64_t key,
                                       const LaneStep& place) {
  const PhaseClock::Scope timed(clock_, PhaseClock::kForwardBackward);
  const Workload& workload = context_->workload;
  Loss loss;
  const at::Tensor sum = outcome_.zero_()[0];
  executor_.BeginStep();
  for (const Range pass : PassesOf(workload.passes, std::ssize(rows), /*rank=*/0, /*devices=*/1)) {
    clock_.Switch(PhaseClock::kData);
    batch_.Gather(Part(rows, pass));
    clock_.Switch(PhaseClock::kForwardBackward);
    if (sketcher_ != nullptr) sketcher_->BeginPass(place, pass);
    executor_.Forward(batch_.Deliver(),
                      Random(RandomUse::kPass, {key, static_cast<uint64_t>(pass.begin)}).Next());
    BlameModel([] { return "the loss"; },
               [&] {
                 const LossSum of_pass = workload.loss->Sum(executor_.outputs(), batch_);
                 sum.add_(of_pass.sum);
                 loss.count += of_pass.count;
               });
    for (int layer = executor_.layers() - 1; layer >= 0; --layer) executor_.BackwardLayer(layer);
    if (sketcher_ != nullptr) sketcher_->EndPass();
  }
  for (const FlatLayout::Entry& entry : workload.layout.entries()) {
    executor_.FinishGradient(entry.tensor);
  }
  context_->backend.FlagNonFinite(gradient_.const_data_ptr<float>(), gradient_.numel(),
                                  outcome_.mutable_data_ptr<float>() + 1);
  const at::Tensor on_host = outcome_.cpu();
  loss.sum = on_host.const_data_ptr<float>()[0];
  loss.finite = std::isfinite(loss.sum) && on_host.const_data_ptr<float>()[1] == 0 &&
                std::ranges::all_of(executor_.buffers(), StayedFinite);
  return loss;
}

void Trainer::KeepBuffers() {
  for (const auto& [original, working] : executor_.buffers()) original.copy_(working);
}

}  // namespace muster
