#include <chrono>

#include <absl/log/absl_log.h>
#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>

#include "common/spec/job_length.h"
#include "worker/data/order/mix_history.h"
#include "worker/job/early_stopping.h"
#include "worker/job/faulty_rows.h"
#include "worker/job/model_failure.h"
#include "worker/job/own_pieces.h"
#include "worker/job/step_orders.h"
#include "worker/job/strategy.h"
#include "worker/job/validation.h"
#include "worker/job/whole_snapshot.h"
#include "worker/optim/plan_change.h"
#include "worker/step/replicated.h"
#include "worker/step/sharded.h"

namespace muster {
namespace {

using Clock = std::chrono::steady_clock;

// Takes a synchronous job's steps on one device. Each has its own copy of the counters, and the
// worker's first one keeps the state's and does all reporting.
class StepTrainer final : public Trainer {
 public:
  StepTrainer(const GenerationContext& context, const DeviceContext& device,
              stored::v1::Counters counters)
      : context_(context),
        device_(device),
        spec_(context.generation.spec()),
        steps_per_epoch_(device.workload.schedule.steps_per_epoch()),
        total_steps_(TotalSteps(spec_, steps_per_epoch_)),
        counters_(std::move(counters)) {
    counters_.set_virtual_devices(device.cut.virtual_devices);
  }

  const stored::v1::Counters& counters() const override { return counters_; }

  void set_counters(const stored::v1::Counters& counters) override {
    counters_ = counters;
    if (is_first_of_worker()) device_.state.set_counters(counters_);
  }

  int64_t epoch() const override { return EpochOf(counters_.step(), steps_per_epoch_); }
  bool is_first_of_worker() const override { return device_.index == 0; }
  bool is_first_of_job() const override { return device_.collective.rank() == 0; }
  bool LimitReached() const override { return counters_.step() >= total_steps_; }
  bool ValidationIsDue() const override { return ValidatesAfter(counters_.step()); }

  absl::Status Open() override {
    engine_ =
        device_.shards != nullptr ? MakeShardedEngine(device_) : MakeReplicatedEngine(device_);
    return OpenOrders(device_, counters_.step());
  }

  absl::StatusOr<StopSaveFlags> Advance(Flags flags) override {
    const Clock::time_point start = Clock::now();
    MUSTER_RETURN_IF_ERROR(AwaitOrders(device_, counters_.step()));
    // For the step that follows `ahead` more, none of them skipped.
    const auto request_after = [&](int64_t ahead) -> StepRequest {
      const int64_t done = counters_.step() + ahead;
      return {.step = done + 1,
              .change = PlanChange(context_.generation, done, steps_per_epoch_,
                                   counters_.updates() + ahead + 1),
              .flags = flags(done + 1)};
    };
    StepRequest request = request_after(0);
    request.before_update = std::exchange(before_update_, nullptr);
    const auto next = [&]() -> std::optional<StepRequest> {
      if (IsLast(request.step) || ValidatesAfter(request.step)) return std::nullopt;
      return request_after(1);
    };
    const int64_t tokens = CountTokens(request.step);
    MUSTER_ASSIGN_OR_RETURN(const StepResult result,
                            StepOrNameRows(device_, *engine_, request, next));
    counters_.set_tokens(counters_.tokens() + tokens);
    counters_.set_examples(counters_.examples() +
                           device_.workload.schedule.CountRows(counters_.step()));
    if (const RowSchedule& schedule = device_.workload.schedule; schedule.mix()) {
      *counters_.mutable_mix() = NextMix(schedule, context_.generation, counters_);
    }
    counters_.set_step(request.step);
    CountTimeSince(start);
    if (!result.empty) {
      counters_.set_skipped_in_a_row(result.change.skipped ? counters_.skipped_in_a_row() + 1 : 0);
    }
    if (!result.change.skipped) {
      counters_.set_updates(result.change.update_number);
      counters_.set_loss(result.loss);
    }
    if (is_first_of_worker()) Publish(result);
    if (result.at_fault) NameFaultyRows();
    return result.flags;
  }

  absl::StatusOr<v1::Validation> Validate(int slot) override {
    device_.Enter(Phase::kValidate, counters_.step());
    return muster::Validate(device_, *engine_->MakeEvaluator(slot),
                            [&] { return context_.KeepGoing(); });
  }

  // The order server's backlog is part of what the steps cost.
  absl::Status RefreshOrders() override {
    if (device_.order_link == nullptr) return absl::OkStatus();
    const Clock::time_point start = Clock::now();
    MUSTER_RETURN_IF_ERROR(muster::RefreshOrders(device_, counters_.step()));
    CountTimeSince(start);
    if (is_first_of_worker()) device_.state.set_counters(counters_);
    return absl::OkStatus();
  }

  absl::Status WithWholeSnapshot(UseSnapshot use) override {
    return muster::WithWholeSnapshot(device_, use);
  }

  std::optional<StatePart> OwnPart() override {
    // An errand may find the state as it was loaded, which is in files, or with the partitions of
    // a group that has lost a member.
    const stored::v1::Generation& generation = context_.generation;
    const bool in_files = generation.cut() == 0 && generation.sharers() == 0;
    if (device_.shards == nullptr || in_files || Averages(spec_)) return std::nullopt;
    return PartOfDevice(device_, counters_);
  }

  void BeforeNextUpdate(const std::function<void()>& wait) override { before_update_ = wait; }

 private:
  bool IsLast(int64_t step) const { return step >= total_steps_ || StopsEarly(spec_, counters_); }

  bool ValidatesAfter(int64_t step) const {
    const int64_t every = spec_.has_validate_every() ? spec_.validate_every() : steps_per_epoch_;
    return device_.workload.data.validation != nullptr && (step % every == 0 || IsLast(step));
  }

  int64_t CountTokens(int64_t step) const {
    StepRows rows;
    const bool counts = device_.workload.has_tokens() && device_.rows(step, rows);
    return counts ? device_.workload.CountTokens(rows.rows) : 0;
  }

  void CountTimeSince(Clock::time_point start) {
    device_.clock.MoveTo(*counters_.mutable_phase_seconds());
    counters_.set_train_seconds(counters_.train_seconds() +
                                std::chrono::duration<double>(Clock::now() - start).count());
  }

  void Publish(const StepResult& result) {
    device_.state.set_counters(counters_);
    device_.state.set_last_change(result.change);
    if (counters_.step() % spec_.log_every() == 0) {
      protocol::v1::StepMetrics metrics;
      metrics.set_step(counters_.step());
      metrics.set_epoch(epoch());
      metrics.set_time(absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()));
      metrics.set_loss(result.loss);
      metrics.set_learning_rate(result.change.learning_rate);
      metrics.set_workers(context_.topology.workers());
      metrics.set_tokens_per_second(static_cast<double>(counters_.tokens()) /
                                    counters_.train_seconds());
      metrics.set_skipped(result.change.skipped);
      if (result.gradient_norm) metrics.set_gradient_norm(*result.gradient_norm);
      NoteSumNorm(device_.order_link, metrics);
      context_.setup.mailbox.PostMetrics(metrics);
    }
    context_.setup.mailbox.PostCounters(counters_);
  }

  void NameFaultyRows() const {
    const std::string text = absl::StrCat(
        "skipped step ", counters_.step(), ": the gradient was not finite on worker ",
        context_.setup.site.name, ", in rows ", ListFaultyRows(device_, counters_.step()));
    if (counters_.step() - counters_.updates() <= kMaxSkipsInHistory) {
      context_.setup.mailbox.PostNotice(counters_.step(), text);
    } else {
      ABSL_LOG(INFO) << text;
    }
  }

  const GenerationContext& context_;
  const DeviceContext& device_;
  const v1::JobSpec& spec_;
  int64_t steps_per_epoch_;
  int64_t total_steps_;
  stored::v1::Counters counters_;
  std::unique_ptr<StepEngine> engine_;
  std::function<void()> before_update_;
};

}  // namespace

std::unique_ptr<Trainer> MakeStepTrainer(const GenerationContext& context,
                                         const DeviceContext& device,
                                         stored::v1::Counters counters) {
  return std::make_unique<StepTrainer>(context, device, std::move(counters));
}

}  // namespace muster
