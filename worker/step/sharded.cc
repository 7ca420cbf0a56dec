#include "worker/step/sharded.h"

#include "common/base/status.h"
#include "worker/base/allocate.h"
#include "worker/base/slice.h"
#include "worker/device/comm_thread.h"
#include "worker/step/decide_step.h"
#include "worker/step/gradient_scatter.h"
#include "worker/step/matrix_directions.h"
#include "worker/step/micro_batcher.h"
#include "worker/step/parameter_gatherer.h"
#include "worker/step/update.h"

namespace muster {
namespace {

// Evaluates a sharded model, gathering each layer's parameters just before it runs.
class GatheringEvaluator final : public Evaluator {
 public:
  GatheringEvaluator(const DeviceContext& context, ParameterGatherer& parameters, int slot)
      : Evaluator(context, parameters.tensors()),
        parameters_(parameters),
        plans_(parameters.Plan(context.workload.model.evaluation, /*backward=*/false)) {
    parameters_.ReadFrom(slot);
  }
  GatheringEvaluator(const GatheringEvaluator&) = delete;
  GatheringEvaluator& operator=(const GatheringEvaluator&) = delete;
  ~GatheringEvaluator() override { parameters_.ReadFrom(0); }

  absl::Status Forward(Batch* batch, uint64_t random_key) override {
    if (batch != nullptr) executor().BeginPass(batch->Deliver(), {random_key});
    for (int layer = 0; layer < executor().layers(); ++layer) {
      MUSTER_RETURN_IF_ERROR(parameters_.Enter(plans_, layer, /*step=*/0));
      if (batch != nullptr) executor().ForwardLayer(layer);
      parameters_.Leave(plans_[layer]);
    }
    return absl::OkStatus();
  }

 private:
  ParameterGatherer& parameters_;
  std::vector<GatherPlan> plans_;
};

// The StepEngine of a state in shards, which sharded.h describes.
class ShardedEngine final : public StepEngine {
 public:
  explicit ShardedEngine(const DeviceContext& context)
      : context_(context),
        stage_(ShardingOf(context.workload.spec).stage()),
        batcher_(&context_),
        message_(AllocateZeros(Trailer::SizeFor(context), at::kFloat, context.device())),
        trailer_(&context_, message_),
        comm_(MakeCommQueue(context.backend, context.index, context.own_group())),
        across_(context.group == nullptr
                    ? nullptr
                    : MakeCommQueue(context.backend, context.index, context.collective)),
        parameters_(&context_, comm_.get(), /*keep=*/stage_ < 3),
        plans_(parameters_.Plan(context.workload.model.training, /*backward=*/true)),
        gradients_(&context_, comm_.get(), across_.get(), /*keep=*/stage_ < 2),
        executor_(context.workload.model.training, parameters_.tensors(), gradients_.gradients(),
                  batcher_.TrainingOptions()) {
    if (!context.workload.matrices.empty()) directions_.emplace(&context_);
  }
  ShardedEngine(const ShardedEngine&) = delete;
  ShardedEngine& operator=(const ShardedEngine&) = delete;
  // The posted calls must end while all that they use still exists.
  ~ShardedEngine() override {
    comm_.reset();
    across_.reset();
  }

  absl::StatusOr<StepResult> Step(const StepRequest& request, NextRequest /*next*/) override {
    context_.Enter(Phase::kForward, request.step);
    const PhaseClock::Scope timed(context_.clock, PhaseClock::kForwardBackward);
    MUSTER_RETURN_IF_ERROR(SumGradients(request.step, request.flags));
    const auto own_squares = [&] {
      // Every group has the same gradient.
      const bool counts =
          across_ == nullptr || context_.collective.rank() < context_.groups.front().end;
      return counts ? context_.backend.SumOfSquares({&context_.shards->own().gradient, 1}) : 0;
    };
    MUSTER_ASSIGN_OR_RETURN(const StepResult result,
                            DecideStep(context_, request, trailer_, {&message_, 1}, own_squares));
    if (directions_ && !result.change.skipped)
      MUSTER_RETURN_IF_ERROR(ComputeDirections(result.change));

    context_.Enter(Phase::kUpdate, request.step);
    context_.clock.Switch(PhaseClock::kUpdate);
    if (request.before_update) request.before_update();
    // A worker's devices all apply the step, or none does.
    MUSTER_RETURN_IF_ERROR(context_.collective.MeetLocalDevices());
    Apply(result.change, request.anchor);
    MUSTER_RETURN_IF_ERROR(context_.collective.MeetLocalDevices());
    return result;
  }

  std::unique_ptr<Evaluator> MakeEvaluator(int slot) override {
    return std::make_unique<GatheringEvaluator>(context_, parameters_, slot);
  }

  void OnStateReplaced() override {
    batcher_.Forget();
    parameters_.OnUpdate();
  }

  absl::StatusOr<StepResult> ComputeGradient(int64_t step) override {
    const PhaseClock::Scope timed(context_.clock, PhaseClock::kForwardBackward);
    MUSTER_RETURN_IF_ERROR(SumGradients(step, {}));
    return KeepBuffersOnly(trailer_, executor_);
  }

  at::Tensor gradient() const override { return context_.shards->own().gradient; }

 private:
  // Leaves the summed gradient in every shard, and then sums the trailer.
  absl::Status SumGradients(int64_t step, StopSaveFlags flags) {
    batcher_.Prepare(step);
    trailer_.Begin();
    executor_.BeginStep();
    for (int pass = 0; pass < batcher_.most_passes(); ++pass) {
      MUSTER_RETURN_IF_ERROR(Forward(pass, step));
      MUSTER_RETURN_IF_ERROR(Backward(pass, step));
      if (HasRows(pass)) batcher_.EndPass();
    }
    trailer_.End(executor_.buffers(), batcher_.last_share());
    trailer_.Raise(flags);

    context_.Enter(Phase::kExchange, step);
    context_.clock.Switch(PhaseClock::kCommunication);
    MUSTER_RETURN_IF_ERROR(gradients_.Finish());
    CommQueue& of_all = across_ != nullptr ? *across_ : *comm_;
    of_all.Post([this] { return context_.collective.AllReduce(message_, ReduceOp::kSum); });
    batcher_.Prepare(step + 1);
    return of_all.AwaitAll();
  }

  absl::Status ComputeDirections(const Change& change) {
    const Shard& own = context_.shards->own();
    MUSTER_RETURN_IF_ERROR(directions_->Compute(change, own.slots[1], {&own.gradient, 1}));
    // This is the step's last collective, and no device ends it before all have their directions.
    return context_.collective.AllReduce(message_.new_zeros({1}), ReduceOp::kSum);
  }

  // An error ends the process: its shards would be of no known step, and might be updated twice.
  // NOLINTNEXTLINE(bugprone-exception-escape)
  void Apply(const Change& change, const float* anchor) noexcept {
    UpdateShards(context_, change, anchor);
    parameters_.OnUpdate();
    if (!change.skipped) trailer_.ApplyBufferChanges(executor_.buffers(), {&message_, 1});
  }

  // A device that has run out of rows still takes part in every collective.
  bool HasRows(int pass) const { return pass < batcher_.passes(); }

  absl::Status Forward(int pass, int64_t step) {
    if (HasRows(pass)) {
      if (batcher_.StartsNextShare(pass)) trailer_.EndShare(executor_, batcher_.ShareOf(pass - 1));
      executor_.BeginPass(batcher_.BeginPass(pass), batcher_.KeyOf(pass));
    }
    for (int layer = 0; layer < executor_.layers(); ++layer) {
      MUSTER_RETURN_IF_ERROR(parameters_.Enter(plans_, layer, step));
      if (HasRows(pass)) executor_.ForwardLayer(layer);
      parameters_.Leave(plans_[layer]);
    }
    if (HasRows(pass)) trailer_.AddLoss(executor_.outputs(), batcher_.batch(), Host::kMayWait);
    return absl::OkStatus();
  }

  absl::Status Backward(int pass, int64_t step) {
    // Stage 1 adds up its passes here, and the others in the shards.
    const bool last = pass + 1 == batcher_.most_passes();
    const bool sends = stage_ > 1 || last;
    for (int layer = executor_.layers() - 1; layer >= 0; --layer) {
      const size_t plan = plans_.size() - 1 - layer;
      MUSTER_RETURN_IF_ERROR(parameters_.Enter(plans_, plan, step));
      MUSTER_RETURN_IF_ERROR(gradients_.Enter(layer));
      if (HasRows(pass)) executor_.BackwardLayer(layer);
      parameters_.Leave(plans_[plan]);
      if (!sends) continue;
      for (const FlatLayout::Entry& entry : context_.workload.layout.EntriesOf(layer)) {
        executor_.FinishGradient(entry.tensor);
      }
      MUSTER_RETURN_IF_ERROR(
          gradients_.Send(layer, /*add=*/stage_ > 1 && pass > 0, last, trailer_));
      context_.Enter(Phase::kScatter, step);
    }
    return absl::OkStatus();
  }

  DeviceContext context_;
  int stage_;
  MicroBatcher batcher_;
  at::Tensor message_;
  Trailer trailer_;
  std::unique_ptr<CommQueue> comm_;
  // Null unless there are several groups. A slow link between them then holds up no gather.
  std::unique_ptr<CommQueue> across_;
  ParameterGatherer parameters_;
  std::vector<GatherPlan> plans_;
  GradientScatter gradients_;
  Executor executor_;
  // Only Muon has them.
  std::optional<MatrixDirections> directions_;
};

}  // namespace

std::unique_ptr<StepEngine> MakeShardedEngine(const DeviceContext& context) {
  return std::make_unique<ShardedEngine>(context);
}

void UpdateShards(const DeviceContext& context, const Change& change, const float* anchor) {
  if (change.skipped) return;
  for (const Shard& shard : context.shards->held) {
    UpdateShard(context.workload, context.backend, change, context.shards->layout, shard, anchor);
  }
}

}  // namespace muster
