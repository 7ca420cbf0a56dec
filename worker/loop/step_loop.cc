#include "worker/loop/step_loop.h"

#include <algorithm>
#include <chrono>

#include <absl/log/absl_log.h>
#include <absl/time/clock.h>

#include "common/job_length.h"
#include "common/status.h"
#include "worker/collective/range.h"
#include "worker/loop/faulty_rows.h"
#include "worker/loop/validation.h"
#include "worker/optim/optimizer.h"

namespace muster {
namespace {

using Clock = std::chrono::steady_clock;

// Later ones go only to the worker's log, so that they do not push other events out.
constexpr int64_t kMaxSkipsInHistory = 20;

class StepLoop {
 public:
  StepLoop(const DeviceContext& device, const GenerationContext& shared,
           stored::v1::Counters counters)
      : device_(device),
        shared_(shared),
        spec_(shared.generation.spec()),
        steps_per_epoch_(device.workload.schedule.steps_per_epoch()),
        total_steps_(TotalSteps(spec_, steps_per_epoch_)),
        strategy_(MakeStrategy(device)),
        counters_(std::move(counters)) {}

  // A generation that starts at an epoch's end validates again, since the last may have broken
  // just then. The log keeps one line.
  absl::Status Run() {
    for (bool stop = false;;) {
      const int64_t step = counters_.step();
      const bool finished = step >= total_steps_;
      if (finished || (step > 0 && step % steps_per_epoch_ == 0))
        MUSTER_RETURN_IF_ERROR(ValidateEpoch());
      if (finished || stop) return absl::OkStatus();
      MUSTER_ASSIGN_OR_RETURN(stop, Step());
      if (counters_.skipped_in_a_row() >= spec_.max_skipped_steps()) {
        return Refused(counters_.skipped_in_a_row(), " steps in a row, up to step ",
                       counters_.step(),
                       ", had a gradient that was not finite; lower optimizer.learning_rate, or "
                       "set data.standardize");
      }
      if (first_in_group()) SaveIfDue();
    }
  }

 private:
  bool first_in_group() const { return device_.collective.rank() == 0; }
  int64_t epoch() const { return std::max<int64_t>(counters_.step() - 1, 0) / steps_per_epoch_; }

  // Returns whether to stop.
  absl::StatusOr<bool> Step() {
    const Clock::time_point start = Clock::now();
    device_.workload.schedule.RowsOf(counters_.step(), batch_rows_);
    const Range own =
        Share(std::ssize(batch_rows_), device_.collective.rank(), device_.collective.size());
    const StepRequest request{
        .step = counters_.step() + 1,
        .update_number = counters_.updates() + 1,
        .learning_rate = LearningRate(shared_.generation, counters_.step()),
        .rows = std::span(batch_rows_).subspan(own.begin, own.size()),
        .stop = shared_.mailbox.stop_wanted() || shared_.abort.stop_requested()};
    MUSTER_ASSIGN_OR_RETURN(const StepResult result, strategy_->Step(request));

    counters_.set_step(request.step);
    counters_.set_examples(counters_.examples() + result.examples);
    counters_.set_train_seconds(counters_.train_seconds() +
                                std::chrono::duration<double>(Clock::now() - start).count());
    counters_.set_skipped_in_a_row(result.skipped ? counters_.skipped_in_a_row() + 1 : 0);
    if (!result.skipped) {
      counters_.set_updates(request.update_number);
      counters_.set_loss(result.loss);
    }
    if (device_.index == 0) Publish(request, result);
    if (result.at_fault) NameFaultyRows(request.rows);
    return result.stop;
  }

  void Publish(const StepRequest& request, const StepResult& result) {
    device_.state.set_counters(counters_);
    if (request.step % spec_.log_every() == 0) {
      protocol::v1::StepMetrics metrics;
      metrics.set_step(request.step);
      metrics.set_epoch(epoch());
      metrics.set_time(absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()));
      metrics.set_loss(result.loss);
      metrics.set_learning_rate(request.learning_rate);
      metrics.set_workers(shared_.generation.members_size());
      metrics.set_skipped(result.skipped);
      shared_.mailbox.PostMetrics(metrics);
    }
    shared_.mailbox.PostCounters(counters_);
  }

  void NameFaultyRows(std::span<const int64_t> rows) const {
    const std::string text =
        absl::StrCat("skipped step ", counters_.step(), ": the gradient was not finite on worker ",
                     shared_.worker, ", in rows ", ListFaultyRows(device_, rows));
    if (counters_.step() - counters_.updates() <= kMaxSkipsInHistory) {
      shared_.mailbox.PostNotice(counters_.step(), text);
    } else {
      ABSL_LOG(INFO) << text;
    }
  }

  void SaveIfDue() {
    const int64_t every = spec_.checkpoint().every_steps();
    // The last step's checkpoint is written with the result.
    const bool periodic = every > 0 && counters_.step() % every == 0 &&
                          counters_.step() < total_steps_ && !shared_.mailbox.CheckpointsPileUp();
    if (periodic || shared_.checkpointer.Owes(shared_.mailbox.checkpoint_request())) {
      shared_.checkpointer.Start(device_.state, shared_.generation);
    }
  }

  absl::Status ValidateEpoch() {
    if (device_.workload.data.validation == nullptr) return absl::OkStatus();
    device_.Enter(Phase::kValidate, counters_.step());
    protocol::v1::Note note;
    MUSTER_ASSIGN_OR_RETURN(*note.mutable_validation(), Validate(device_, [&] {
      shared_.mailbox.PostActivity();
      return shared_.abort.stop_requested() ? GroupAborted() : absl::OkStatus();
    }));
    note.mutable_validation()->set_step(counters_.step());
    note.mutable_validation()->set_epoch(epoch());
    // From every worker, so that the result outlives any one of them.
    if (device_.index == 0) shared_.mailbox.PostNote(std::move(note));
    return absl::OkStatus();
  }

  const DeviceContext& device_;
  const GenerationContext& shared_;
  const v1::JobSpec& spec_;
  int64_t steps_per_epoch_;
  int64_t total_steps_;
  std::unique_ptr<Strategy> strategy_;
  stored::v1::Counters counters_;
  std::vector<int64_t> batch_rows_;
};

}  // namespace

absl::Status RunSteps(const DeviceContext& device, const GenerationContext& shared,
                      stored::v1::Counters counters) {
  return StepLoop(device, shared, std::move(counters)).Run();
}

}  // namespace muster
