// Every device has the whole model. One reduction sums the gradients and a trailer behind them.
#include <algorithm>
#include <array>

#include <ATen/ops/empty.h>

#include "common/status.h"
#include "worker/collective/combine.h"
#include "worker/device/allocate.h"
#include "worker/model/batch.h"
#include "worker/model/executor.h"
#include "worker/optim/optimizer.h"
#include "worker/strategy/strategy.h"

namespace muster {
namespace {

// The trailer. The loss comes first, so that one check covers it and the gradients. Floats count
// exactly up to the largest batch_size.
enum Slot : uint8_t { kLoss, kExamples, kStop, kNonFinite, kSlots };

class Ddp final : public Strategy {
 public:
  explicit Ddp(const DeviceContext& context)
      : context_(context),
        size_(context.workload.layout.size()),
        message_(AllocateZeros(size_ + kSlots, at::kFloat, context.device())),
        trailer_(TrailerOf(message_)),
        loss_(trailer_[kLoss]),
        non_finite_(trailer_[kNonFinite]),
        own_non_finite_(non_finite_.clone()),
        host_trailer_(at::empty({kSlots}, at::kFloat)),
        executor_(context.workload.graph, context.state.Parameters(),
                  context.workload.layout.Views(message_)),
        batch_(context.workload, context.device()),
        settings_(SettingsOf(context.workload.spec.optimizer())) {}

  absl::StatusOr<StepResult> Step(const StepRequest& request) override {
    context_.Enter(Phase::kForward, request.step);
    Compute(request);

    context_.Enter(Phase::kExchange, request.step);
    MUSTER_ASSIGN_OR_RETURN(const std::vector<at::Tensor> parts,
                            context_.collective.SumInParts(message_));
    const StepResult result = ReadTrailer(parts);

    context_.Enter(Phase::kUpdate, request.step);
    if (!result.skipped) Update(request, parts, result.examples);
    MUSTER_RETURN_IF_ERROR(context_.collective.MeetLocalDevices());
    return result;
  }

 private:
  at::Tensor TrailerOf(const at::Tensor& message) const {
    return Slice(message, {size_, size_ + kSlots});
  }

  void Compute(const StepRequest& request) {
    const std::span<float> slots(host_trailer_.mutable_data_ptr<float>(), kSlots);
    std::ranges::fill(slots, 0);
    slots[kExamples] = static_cast<float>(request.rows.size());
    slots[kStop] = request.stop ? 1 : 0;
    trailer_.copy_(host_trailer_);

    const Workload& workload = context_.workload;
    const size_t most = workload.spec.has_micro_batch_size() ? workload.spec.micro_batch_size()
                                                             : request.rows.size();
    executor_.BeginGradients();
    for (size_t done = 0; done < request.rows.size(); done += most) {
      batch_.Gather(*workload.data.train,
                    request.rows.subspan(done, std::min(most, request.rows.size() - done)));
      loss_.add_(workload.loss->Sum(executor_.Forward(batch_.inputs()), batch_.labels()));
      executor_.Backward();
    }
    executor_.EndGradients();

    context_.backend.FlagNonFinite(message_.const_data_ptr<float>(), size_ + kLoss + 1,
                                   non_finite_.mutable_data_ptr<float>());
    own_non_finite_.copy_(non_finite_);
  }

  StepResult ReadTrailer(std::span<const at::Tensor> parts) const {
    std::array<double, kSlots> sum{};
    for (const at::Tensor& part : parts) {
      const auto* slots = host_trailer_.copy_(TrailerOf(part)).const_data_ptr<float>();
      for (size_t slot = 0; slot < kSlots; ++slot) sum[slot] += slots[slot];
    }
    const bool skipped = sum[kNonFinite] > 0;
    return {.examples = static_cast<int64_t>(sum[kExamples]),
            .loss = sum[kLoss] / sum[kExamples],
            .skipped = skipped,
            .at_fault = skipped && own_non_finite_.item<float>() > 0,
            .stop = sum[kStop] > 0};
  }

  void Update(const StepRequest& request, std::span<const at::Tensor> parts, int64_t examples) {
    const Backend& backend = context_.backend;
    const Range own = backend.shares_memory()
                          ? Share(size_, context_.index, std::ssize(backend.devices()), kLineFloats)
                          : Range{0, size_};
    std::vector<const float*> gradients;
    for (const at::Tensor& part : parts)
      gradients.push_back(part.const_data_ptr<float>() + own.begin);
    settings_.learning_rate = request.learning_rate;
    backend.Update(kernels::CoefficientsFor(settings_, request.update_number,
                                            1 / static_cast<double>(examples)),
                   SliceBuffers(context_.state.Buffers(), own.begin, own.size()), gradients);
  }

  DeviceContext context_;
  int64_t size_;
  // The gradients, and then the trailer.
  at::Tensor message_;
  at::Tensor trailer_;
  at::Tensor loss_;
  at::Tensor non_finite_;
  // The exchange may overwrite the flag in the trailer.
  at::Tensor own_non_finite_;
  at::Tensor host_trailer_;
  Executor executor_;
  Batch batch_;
  kernels::OptimizerSettings settings_;
};

}  // namespace

std::unique_ptr<Strategy> MakeStrategy(const DeviceContext& context) {
  return std::make_unique<Ddp>(context);
}

}  // namespace muster
