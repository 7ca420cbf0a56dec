#include "worker/job/step_loop.h"

#include <algorithm>
#include <chrono>

#include <absl/log/absl_log.h>
#include <absl/time/clock.h>

#include "common/base/status.h"
#include "common/spec/job_length.h"
#include "worker/job/early_stopping.h"
#include "worker/job/faulty_rows.h"
#include "worker/job/step_orders.h"
#include "worker/job/validation.h"
#include "worker/job/whole_snapshot.h"
#include "worker/optim/learning_rate.h"
#include "worker/step/make_engine.h"

namespace muster {
namespace {

using Clock = std::chrono::steady_clock;

class StepLoop {
 public:
  StepLoop(const DeviceContext& device, const GenerationContext& shared,
           stored::v1::Counters counters)
      : device_(device),
        shared_(shared),
        spec_(shared.generation.spec()),
        steps_per_epoch_(device.workload.schedule.steps_per_epoch()),
        engine_(MakeStepEngine(device)),
        counters_(std::move(counters)) {
    counters_.set_virtual_devices(device.cut.virtual_devices);
  }

  // A generation that starts where a validation is due makes it again, since the last may have
  // broken just then. The log keeps one line.
  absl::StatusOr<bool> Run() {
    MUSTER_RETURN_IF_ERROR(OpenOrders(device_, counters_.step()));
    for (StepResult last{};;) {
      if (ValidatesAfter(counters_.step())) MUSTER_RETURN_IF_ERROR(RunValidation());
      const bool finished = IsLast(counters_.step());
      const bool saves = last.save || IsBestSoFar(spec_, counters_);
      if (finished || saves || last.stop) MUSTER_RETURN_IF_ERROR(AwaitScan());
      // The last step's checkpoint is written with the result.
      if (finished) return true;
      if (saves) MUSTER_RETURN_IF_ERROR(Save(/*stops=*/last.stop));
      if (last.stop) return false;
      MUSTER_ASSIGN_OR_RETURN(last, Step());
      MUSTER_RETURN_IF_ERROR(CheckSkippedSteps(spec_, counters_));
      if (counters_.step() >= steps_per_epoch_ || IsLast(counters_.step())) {
        MUSTER_RETURN_IF_ERROR(CheckHasLearnt(counters_));
      }
    }
  }

 private:
  bool first_in_group() const { return device_.collective.rank() == 0; }
  int64_t epoch() const { return EpochOf(counters_.step(), steps_per_epoch_); }

  void CountTimeSince(Clock::time_point start) {
    device_.clock.MoveTo(*counters_.mutable_phase_seconds());
    counters_.set_train_seconds(counters_.train_seconds() +
                                std::chrono::duration<double>(Clock::now() - start).count());
  }

  // The order server's backlog is part of what the steps cost.
  absl::Status AwaitScan() {
    if (device_.order_link == nullptr) return absl::OkStatus();
    const Clock::time_point start = Clock::now();
    MUSTER_RETURN_IF_ERROR(RefreshOrders(device_, counters_.step()));
    CountTimeSince(start);
    if (device_.index == 0) device_.state.set_counters(counters_);
    return absl::OkStatus();
  }

  // For the step that follows `ahead` more, none of them skipped.
  StepRequest Request(int64_t ahead) const {
    const int64_t done = counters_.step() + ahead;
    const bool stop = shared_.mailbox.stop_wanted() || shared_.abort.stop_requested();
    // The coordinator may be shutting down too, and only a whole state can be saved without it.
    const bool alone = shared_.generation.members_size() == 1 && device_.shards == nullptr;
    const bool saves_for_exit = stop && shared_.mailbox.draining() && !alone;
    return {.step = done + 1,
            .update_number = counters_.updates() + ahead + 1,
            .learning_rate = LearningRate(shared_.generation, done, steps_per_epoch_),
            .stop = stop,
            .save = saves_for_exit ||
                    (first_in_group() && (shared_.checkpointer.IsAsked() || IsDue(done + 1)))};
  }

  bool IsDue(int64_t step) const {
    return shared_.checkpointer.IsDue(spec_, step - 1, step, counters_.train_seconds());
  }

  absl::StatusOr<StepResult> Step() {
    const Clock::time_point start = Clock::now();
    MUSTER_RETURN_IF_ERROR(AwaitOrders(device_, counters_.step()));
    const StepRequest request = Request(/*ahead=*/0);
    const auto next = [&]() -> std::optional<StepRequest> {
      if (IsLast(request.step) || ValidatesAfter(request.step)) return std::nullopt;
      return Request(/*ahead=*/1);
    };
    MUSTER_ASSIGN_OR_RETURN(const StepResult result, engine_->Step(request, next));

    counters_.set_examples(counters_.examples() +
                           device_.workload.schedule.CountRows(counters_.step()));
    counters_.set_step(request.step);
    CountTimeSince(start);
    if (!result.empty) {
      counters_.set_skipped_in_a_row(result.change.skipped ? counters_.skipped_in_a_row() + 1 : 0);
    }
    if (!result.change.skipped) {
      counters_.set_updates(request.update_number);
      counters_.set_loss(result.loss);
    }
    if (device_.index == 0) Publish(request, result);
    if (result.at_fault) NameFaultyRows();
    return result;
  }

  void Publish(const StepRequest& request, const StepResult& result) {
    device_.state.set_counters(counters_);
    device_.state.set_last_change(result.change);
    if (request.step % spec_.log_every() == 0) {
      protocol::v1::StepMetrics metrics;
      metrics.set_step(request.step);
      metrics.set_epoch(epoch());
      metrics.set_time(absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()));
      metrics.set_loss(result.loss);
      metrics.set_learning_rate(request.learning_rate);
      metrics.set_workers(shared_.generation.members_size());
      metrics.set_skipped(result.change.skipped);
      if (result.gradient_norm) metrics.set_gradient_norm(*result.gradient_norm);
      NoteSumNorm(device_.order_link, metrics);
      shared_.mailbox.PostMetrics(metrics);
    }
    shared_.mailbox.PostCounters(counters_);
  }

  void NameFaultyRows() const {
    const std::string text =
        absl::StrCat("skipped step ", counters_.step(), ": the gradient was not finite on worker ",
                     shared_.worker, ", in rows ", ListFaultyRows(device_, counters_.step()));
    if (counters_.step() - counters_.updates() <= kMaxSkipsInHistory) {
      shared_.mailbox.PostNotice(counters_.step(), text);
    } else {
      ABSL_LOG(INFO) << text;
    }
  }

  absl::Status Save(bool stops) {
    const bool best = IsBestSoFar(spec_, counters_);
    MUSTER_RETURN_IF_ERROR(WithWholeSnapshot(device_, [&](const Snapshot& snapshot) {
      // The best is not left to the background: should this worker die, the others still have it.
      return shared_.checkpointer.Save(
          snapshot, shared_.generation,
          {.checkpoint = best || stops || IsDue(counters_.step()), .in_background = !best});
    }));
    if (stops && device_.index == 0) shared_.checkpointer.OnSavedByGroup(counters_.step());
    return absl::OkStatus();
  }

  bool IsLast(int64_t step) const {
    return step >= TotalSteps(spec_, steps_per_epoch_) || StopsEarly(spec_, counters_);
  }

  bool ValidatesAfter(int64_t step) const {
    const int64_t every = spec_.has_validate_every() ? spec_.validate_every() : steps_per_epoch_;
    return device_.workload.data.validation != nullptr && step > 0 &&
           (step % every == 0 || IsLast(step));
  }

  absl::Status RunValidation() {
    device_.Enter(Phase::kValidate, counters_.step());
    MUSTER_ASSIGN_OR_RETURN(
        const v1::Validation validation, Validate(device_, *engine_->MakeEvaluator(), [&] {
          shared_.mailbox.PostActivity();
          return shared_.abort.stop_requested() ? GroupAborted() : absl::OkStatus();
        }));
    RecordValidation(spec_, validation.loss(), counters_);
    if (device_.index != 0) return absl::OkStatus();
    device_.state.set_counters(counters_);
    PostValidation(spec_, validation, epoch(), counters_, shared_.mailbox);
    return absl::OkStatus();
  }

  const DeviceContext& device_;
  const GenerationContext& shared_;
  const v1::JobSpec& spec_;
  int64_t steps_per_epoch_;
  std::unique_ptr<StepEngine> engine_;
  stored::v1::Counters counters_;
};

}  // namespace

absl::StatusOr<bool> RunSteps(const DeviceContext& device, const GenerationContext& shared,
                              stored::v1::Counters counters) {
  return StepLoop(device, shared, std::move(counters)).Run();
}

}  // namespace muster
