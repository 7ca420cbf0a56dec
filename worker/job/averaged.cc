#include <ATen/ops/stack.h>
#include <absl/log/absl_log.h>
#include <absl/strings/str_cat.h>

#include "common/base/status.h"
#include "common/spec/strategy_kind.h"
#include "worker/averaging/handover.h"
#include "worker/averaging/rounds.h"
#include "worker/averaging/row_counts.h"
#include "worker/job/faulty_rows.h"
#include "worker/job/strategy.h"
#include "worker/job/validation.h"

namespace muster {
namespace {

// Runs an averaging job's rounds for a whole worker.
class RoundTrainer final : public Trainer {
 public:
  RoundTrainer(const GenerationContext& shared, const RoundContext& context)
      : shared_(shared), context_(context), state_(shared.state), rounds_(&context, &state_) {}

  const stored::v1::Counters& counters() const override { return state_.counters(); }
  void set_counters(const stored::v1::Counters& counters) override {
    state_.set_counters(counters);
  }
  int64_t epoch() const override { return counters().rounds().epoch(); }
  bool is_first_of_worker() const override { return true; }
  bool is_first_of_job() const override { return context_.rank() == 0; }
  bool LimitReached() const override { return rounds_.planner().LimitReached(counters()); }
  bool ValidationIsDue() const override {
    return Validates(context_.generation.spec()) &&
           (counters().rounds().validation_due() || LimitReached());
  }

  absl::Status Open() override {
    if (rounds_.planner().partitions().empty()) return Refused("no site that is there has rows");
    return OpenOwnLanes(context_, state_);
  }

  absl::StatusOr<StopSaveFlags> Advance(Flags flags) override {
    MUSTER_ASSIGN_OR_RETURN(RoundResult result, rounds_.Run(flags));
    for (protocol::v1::StepMetrics& line : result.metrics) {
      NoteSumNorm(context_.order_link, line);
      shared_.setup.mailbox.PostMetrics(line);
    }
    shared_.setup.mailbox.PostCounters(counters());
    return result.flags;
  }

  absl::StatusOr<v1::Validation> Validate() override {
    const Workload& workload = context_.workload;
    MUSTER_ASSIGN_OR_RETURN(const at::Tensor weights, ResultWeights());
    context_.Enter(Phase::kValidate, counters().step());
    const int partitions = workload.spec.data().partitions();
    const int64_t unit = RowsScoredTogether(workload, partitions);
    const int64_t rows = workload.data.validation ? workload.data.validation->rows() : 0;
    const Range own = ScoresOwnRows(workload.spec)
                          ? Range{0, rows}
                          : Share(rows, context_.rank(), context_.topology.workers(), unit);
    std::vector<at::Tensor> totals(rounds_.devices());
    MUSTER_RETURN_IF_ERROR(rounds_.OnDevices([&](LocalModel& model, int index) -> absl::Status {
      model.state.weights().copy_(weights);
      model.LoadBuffers(state_);
      const Range share = Share(own.size(), index, rounds_.devices(), unit);
      MUSTER_ASSIGN_OR_RETURN(
          const Score score,
          ScoreRows(workload, model.device, *model.engine->MakeEvaluator(),
                    {own.begin + share.begin, own.begin + share.end}, share.size(), partitions,
                    [&] { return shared_.KeepGoing(); }));
      totals[index] = score.totals().cpu();
      return absl::OkStatus();
    }));
    const Score total(workload.loss.get(), at::kCPU);
    const at::Tensor& sum = total.totals().copy_(at::stack(totals).sum(0));
    MUSTER_RETURN_IF_ERROR(
        context_.transport.Sum({sum.mutable_data_ptr<double>(), static_cast<size_t>(sum.numel())}));
    return total.Result(workload.data.labels_are_tokens);
  }

  absl::Status RefreshOrders() override { return RefreshLanes(context_, state_); }

  absl::Status WithWholeSnapshot(UseSnapshot use) override {
    MUSTER_ASSIGN_OR_RETURN(const PartitionStates all, GatherPartitionStates(context_, state_));
    return is_first_of_job() ? use(state_.View(all)) : absl::OkStatus();
  }

  // A job that stops early ends with the anchor that was validated.
  absl::StatusOr<at::Tensor> ResultWeights() override {
    if (!LimitReached()) return state_.weights();
    if (!result_.defined()) {
      MUSTER_ASSIGN_OR_RETURN(result_, rounds_.Result());
    }
    return result_;
  }

 private:
  const GenerationContext& shared_;
  const RoundContext& context_;
  TrainingState& state_;
  Rounds rounds_;
  at::Tensor result_;
};

// Each device is a group of its own, and the workers merge their partitions after every round.
class Averaged final : public Strategy {
 public:
  Averaged(const GenerationContext& shared, Transport& transport)
      : shared_(shared),
        state_(shared.state),
        context_{shared.workload,
                 shared.setup.backend,
                 shared.generation,
                 shared.topology,
                 transport,
                 shared.abort,
                 shared.setup.fault_hook,
                 [&shared] { shared.setup.mailbox.PostActivity(); },
                 std::bind_front(&Averaged::NoteSkip, this),
                 shared.order_link} {}

  absl::Status CatchUp(const HealPlan& plan) override {
    MUSTER_RETURN_IF_ERROR(Heal(context_.channel(), plan, state_, AllocateScratch(state_, at::kCPU),
                                [&] { context_.Enter(Phase::kHeal, plan.step); }));
    // The donor has ended a round, which it cannot have done before this worker's steps in it.
    if (context_.member().behind()) {
      state_.partitions = std::exchange(state_.pending, std::nullopt).value_or(PartitionStates());
    }
    return absl::OkStatus();
  }

  absl::Status Place() override {
    state_.pending.reset();
    MUSTER_RETURN_IF_ERROR(PlacePartitionStates(context_, state_));
    stored::v1::Counters counters = state_.counters();
    MUSTER_RETURN_IF_ERROR(ExchangeRowCounts(context_, counters));
    state_.set_counters(counters);
    return shared_.workload.UsePooledMoments(PooledMoments(counters));
  }

  absl::Status Run(absl::FunctionRef<absl::Status(Trainer&)> loop) override {
    // A worker that hands over only its partitions need not wait for all the others' to travel.
    if (context_.generation.errand() && context_.generation.sharers() > 0) return absl::OkStatus();
    RoundTrainer trainer(shared_, context_);
    return loop(trainer);
  }

 private:
  // On any device's thread.
  void NoteSkip(int partition, int64_t step, std::span<const int64_t> rows) {
    const bool at_site = shared_.workload.spec.data().has_private_();
    const std::string text =
        absl::StrCat("partition ", partition, " skipped step ", step,
                     ": the gradient was not finite on worker ", shared_.setup.site.name);
    const std::string with_rows = text + ", in rows " + ListRows(shared_.workload, rows);
    const bool posted = ++shared_.skipped_steps <= kMaxSkipsInHistory;
    if (posted) shared_.setup.mailbox.PostNotice(step, at_site ? text : with_rows);
    if (!posted || at_site) ABSL_LOG(INFO) << with_rows;
  }

  const GenerationContext& shared_;
  TrainingState& state_;
  RoundContext context_;
};

}  // namespace

std::unique_ptr<Strategy> MakeAveraged(const GenerationContext& context, Transport& transport) {
  return std::make_unique<Averaged>(context, transport);
}

}  // namespace muster
