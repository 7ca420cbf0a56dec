
#include "common/base/status.h"
#include "worker/base/catch_errors.h"
#include "worker/step/decide_step.h"
#include "worker/step/replicated.h"
#include "worker/step/rounded_weights.h"
#include "worker/step/step_recording.h"
#include "worker/step/update.h"

namespace muster {
namespace {

// A replicated engine that always queues the next step before its host learns how this one went.
// The host assumes an ordinary step. After any other, the device holds back what was queued, and
// the host drops it. A step that the device cannot apply by itself is run again, with waits.
class QueuedEngine final : public ReplicatedEngine {
 public:
  QueuedEngine(const DeviceContext& context, RoundedWeights weights,
               std::unique_ptr<StepQueue> queue)
      : ReplicatedEngine(context, weights.tensors()),
        weights_(std::move(weights)),
        gradient_(sum().gradient()),
        passes_{layout(), batcher(), sum().trailer(), Host::kRunsAhead},
        recording_(queue.get(), passes_, &weights_.tensors(), &sum()),
        queue_(std::move(queue)) {}

  absl::StatusOr<StepResult> Step(const StepRequest& request, NextRequest next) override {
    MUSTER_RETURN_IF_ERROR(failure_);
    const PhaseClock::Scope timed(context().clock, PhaseClock::kForwardBackward);
    if (!std::exchange(ahead_, false)) Queue(request);
    if (const std::optional<StepRequest> following = next()) {
      // This step may be applied by now, so the next one's failure must wait for its turn.
      failure_ = CatchErrors([&] {
        Queue(*following);
        ahead_ = true;
        return absl::OkStatus();
      });
    }
    MUSTER_ASSIGN_OR_RETURN(const kernels::StepDecision decision, Await());
    if (decision.halts) DropNextStep();
    if (!decision.held) {
      StepResult result = ResultOf(request, decision, request.change.clip_norm > 0);
      // With no flag raised, the caller comes back for the failure at once.
      if (!failure_.ok()) result.flags = {};
      return result;
    }

    MUSTER_RETURN_IF_ERROR(failure_);
    const absl::StatusOr<StepResult> result = ReplicatedEngine::Step(request, next);
    weights_.Refresh();
    return result;
  }

  void OnStateReplaced() override {
    ReplicatedEngine::OnStateReplaced();
    weights_.Refresh();
  }

 private:
  void Queue(const StepRequest& request) {
    context().Enter(Phase::kForward, request.step);
    batcher().Prepare(request.step);
    const auto send = [&](int layer) { sum().QueueLayer(layer, *queue_); };
    if (!recording_.ReplayPasses(send)) passes_.Run(executor(), send);
    sum().trailer().Raise(request.flags);

    context().Enter(Phase::kExchange, request.step);
    sum().QueueRest(*queue_);

    context().Enter(Phase::kUpdate, request.step);
    const PhaseClock::Scope timed(context().clock, PhaseClock::kUpdate);
    queue_->DecideStep(sum().trailer().values(), gradient_, request.change.clip_norm);
    QueueChanges(request);
  }

  // An error ends the process, whose state would be of no known step.
  // NOLINTNEXTLINE(bugprone-exception-escape)
  void QueueChanges(const StepRequest& request) noexcept {
    kernels::UpdateBuffers buffers = context().state.Buffers();
    buffers.anchor = request.anchor;
    QueueUpdate(context().workload, *queue_, request.change, buffers, gradient_, weights_.data());
    if (!executor().buffers().empty()) {
      recording_.QueueEpilogue(
          [this] { sum().trailer().QueueBufferChanges(executor().buffers(), queue_->held()); });
    }
    queue_->EndStep();
  }

  absl::StatusOr<kernels::StepDecision> Await() {
    MUSTER_ASSIGN_OR_RETURN(const StepQueue::Outcome outcome, queue_->Await());
    recording_.Observe(outcome);
    context().clock.Reassign(PhaseClock::kForwardBackward, PhaseClock::kCommunication,
                             outcome.exchange_seconds);
    return outcome.decision;
  }

  void DropNextStep() {
    if (std::exchange(ahead_, false)) failure_ = queue_->Await().status();
    batcher().Forget();
    queue_->Resume();
  }

  RoundedWeights weights_;
  at::Tensor gradient_;
  Backpropagation passes_;
  StepRecording recording_;
  // The step after the last one returned is in the queue.
  bool ahead_ = false;
  // That step's, if it has failed already.
  absl::Status failure_;
  // Last, so that it waits for the device while all that the steps use still exists.
  std::unique_ptr<StepQueue> queue_;
};

}  // namespace

std::unique_ptr<ReplicatedEngine> MakeReplicatedEngine(const DeviceContext& context) {
  // A balancing ordering reads each step's vectors back, and must see each step only once.
  // Muon needs the step's decision on the host before it can compute its directions.
  if (context.order_link == nullptr && context.workload.matrices.empty()) {
    if (auto queue = context.backend.MakeStepQueue(context.index, &context.collective)) {
      return std::make_unique<QueuedEngine>(context, RoundedWeights(context), std::move(queue));
    }
  }
  return std::make_unique<ReplicatedEngine>(context, context.state.tensors());
}

}  // namespace muster
