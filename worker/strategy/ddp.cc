#include "worker/strategy/ddp.h"

#include "common/status.h"
#include "worker/strategy/feeder.h"
#include "worker/strategy/gradient_sum.h"
#include "worker/strategy/update.h"

namespace muster {
namespace {

class Ddp final : public Strategy {
 public:
  explicit Ddp(const DeviceContext& context)
      : context_(context),
        layout_(context.workload.layout),
        feeder_(&context_),
        sum_(&context_),
        executor_(context.workload.model.training, context.state.tensors(),
                  layout_.Views(sum_.gradient()), feeder_.TrainingOptions()) {}

  absl::StatusOr<StepResult> Step(const StepRequest& request) override {
    context_.Enter(Phase::kForward, request.step);
    const PhaseClock::Scope timed(context_.clock, PhaseClock::kForwardBackward);
    Compute(request);

    context_.Enter(Phase::kExchange, request.step);
    context_.clock.Switch(PhaseClock::kCommunication);
    MUSTER_ASSIGN_OR_RETURN(const std::vector<at::Tensor> parts,
                            sum_.Finish([&] { feeder_.Prepare(request.step + 1); }));
    const Collective& group = context_.collective;
    MUSTER_ASSIGN_OR_RETURN(
        const StepResult result, Judge(context_, request, sum_.trailer(), parts, [&] {
          const Range own = Share(layout_.size(), group.rank(), group.size(), kLineFloats);
          return context_.backend.SumOfSquares(Gradients(parts, own));
        }));

    context_.Enter(Phase::kUpdate, request.step);
    context_.clock.Switch(PhaseClock::kUpdate);
    if (!result.change.skipped) Apply(result.change, parts);
    MUSTER_RETURN_IF_ERROR(context_.collective.MeetLocalDevices());
    return result;
  }

  std::unique_ptr<Evaluator> MakeEvaluator() override {
    return std::make_unique<Evaluator>(context_, context_.state.tensors());
  }

 private:
  void Compute(const StepRequest& request) {
    Trailer& trailer = sum_.trailer();
    feeder_.Prepare(request.step);
    trailer.Begin(request);
    executor_.BeginStep();
    for (int pass = 0; pass < feeder_.passes(); ++pass) {
      executor_.Forward(feeder_.BeginPass(pass), feeder_.RandomKey(pass));
      trailer.AddLoss(executor_.outputs(), feeder_.batch());
      for (int layer = executor_.layers() - 1; layer >= 0; --layer) {
        executor_.BackwardLayer(layer);
        if (pass + 1 == feeder_.passes()) FinishLayer(layer);
      }
      feeder_.EndPass();
    }
    for (int layer = executor_.layers() - 1; layer >= 0 && feeder_.passes() == 0; --layer) {
      FinishLayer(layer);
    }
    trailer.End(executor_.buffers(), feeder_.share());
  }

  void FinishLayer(int layer) {
    for (const FlatLayout::Entry& entry : layout_.EntriesOf(layer)) {
      executor_.FinishGradient(entry.tensor);
    }
    sum_.OnLayerFinished(layer);
  }

  std::vector<at::Tensor> Gradients(std::span<const at::Tensor> parts, Range range) const {
    std::vector<at::Tensor> gradients;
    for (const at::Tensor& part : parts) gradients.push_back(sum_.GradientIn(part, range));
    return gradients;
  }

  void Apply(const Change& change, std::span<const at::Tensor> parts) {
    const Backend& backend = context_.backend;
    const int sharers = backend.shares_memory() ? static_cast<int>(backend.devices().size()) : 1;
    const int place = context_.index % sharers;
    const Range own = Share(layout_.size(), place, sharers, kLineFloats);
    Update(context_.workload, context_.backend, change, own,
           SliceBuffers(context_.state.Buffers(), own.begin, own.size()), Gradients(parts, own));
    sum_.trailer().ApplyBufferChanges(executor_.buffers(), parts);
  }

  DeviceContext context_;
  const FlatLayout& layout_;
  Feeder feeder_;
  GradientSum sum_;
  Executor executor_;
};

}  // namespace

std::unique_ptr<Strategy> MakeDdp(const DeviceContext& context) {
  return std::make_unique<Ddp>(context);
}

}  // namespace muster
