#include "worker/job/round_loop.h"

#include <algorithm>

#include <ATen/ops/stack.h>

#include "common/base/status.h"
#include "common/spec/strategy_kind.h"
#include "worker/averaging/handover.h"
#include "worker/averaging/rounds.h"
#include "worker/job/early_stopping.h"
#include "worker/job/validation.h"

namespace muster {
namespace {

class RoundLoop {
 public:
  RoundLoop(const RoundContext& context, AveragingState& state, Mailbox& mailbox,
            Checkpointer& checkpointer)
      : context_(context),
        spec_(context.generation.spec()),
        state_(state),
        mailbox_(mailbox),
        checkpointer_(checkpointer),
        rounds_(&context, &state) {}

  // As in the loop of steps, a generation that starts where a validation is due makes it again.
  absl::StatusOr<std::string> Run() {
    if (rounds_.planner().partitions().empty()) return Refused("no site that is there has rows");
    MUSTER_RETURN_IF_ERROR(OpenOwnLanes(context_, state_.shared));
    for (StopSaveFlags last;;) {
      if (rounds_.planner().LimitReached(counters())) {
        MUSTER_RETURN_IF_ERROR(CheckHasLearnt(counters()));
        MUSTER_ASSIGN_OR_RETURN(const at::Tensor result, rounds_.Result());
        MUSTER_RETURN_IF_ERROR(RunValidation(result));
        return Finish(result);
      }
      const at::Tensor& anchor = state_.shared.flat()[0];
      if (counters().rounds().validation_due()) MUSTER_RETURN_IF_ERROR(RunValidation(anchor));
      if (StopsEarly(spec_, counters())) {
        MUSTER_RETURN_IF_ERROR(CheckHasLearnt(counters()));
        return Finish(anchor);
      }
      const bool saves = last.save || IsBestSoFar(spec_, counters());
      if (saves || last.stop) MUSTER_RETURN_IF_ERROR(RefreshLanes(context_, state_.shared));
      if (saves) MUSTER_RETURN_IF_ERROR(Save(/*stops=*/last.stop));
      if (last.stop) return "";
      MUSTER_ASSIGN_OR_RETURN(last, RunRound());
      MUSTER_RETURN_IF_ERROR(CheckSkippedSteps(spec_, counters()));
    }
  }

 private:
  const stored::v1::Counters& counters() const { return state_.shared.counters(); }
  bool scores_own_rows() const {
    return spec_.data().has_private_() && spec_.data().validation().empty();
  }

  absl::StatusOr<StopSaveFlags> RunRound() {
    const auto flags = [&](int64_t step) {
      // Only the writer knows whether checkpoints pile up. With a period in seconds, it may learn a
      // round late that another worker's steps have made one due.
      const bool wanted = context_.rank == 0 && (checkpointer_.IsAsked() || IsDue(step));
      const bool stop = mailbox_.stop_wanted() || context_.abort.stop_requested();
      // The coordinator may be shutting down too, and the partitions are gathered only in a group.
      const bool saves_for_exit =
          stop && mailbox_.draining() && context_.generation.members_size() > 1;
      return StopSaveFlags{.stop = stop, .save = wanted || saves_for_exit};
    };
    MUSTER_ASSIGN_OR_RETURN(RoundResult result, rounds_.Run(flags));
    for (protocol::v1::StepMetrics& line : result.metrics) {
      NoteSumNorm(context_.order_link, line);
      mailbox_.PostMetrics(line);
    }
    mailbox_.PostCounters(counters());
    return result.flags;
  }

  bool IsDue(int64_t step) const {
    return checkpointer_.IsDue(spec_, saved_step_, step, counters().train_seconds());
  }

  absl::Status Save(bool stops) {
    const bool best = IsBestSoFar(spec_, counters());
    MUSTER_RETURN_IF_ERROR(WithGatheredSnapshot(context_, state_, [&](const Snapshot& snapshot) {
      return checkpointer_.Save(
          snapshot, context_.generation,
          {.checkpoint = best || stops || IsDue(counters().step()), .in_background = !best});
    }));
    saved_step_ = counters().step();
    if (stops) checkpointer_.OnSavedByGroup(saved_step_);
    return absl::OkStatus();
  }

  // A site scores its own rows. Rows that all workers have are shared out.
  Range RowsToScore() const {
    const Dataset* examples = context_.workload.data.validation.get();
    const int64_t rows = examples == nullptr ? 0 : examples->rows();
    if (scores_own_rows()) return {0, rows};
    return Share(rows, context_.rank, context_.generation.members_size());
  }

  absl::Status RunValidation(const at::Tensor& parameters) {
    const Workload& workload = context_.workload;
    if (!Validates(spec_) || counters().step() == 0) return absl::OkStatus();
    context_.Enter(Phase::kValidate, counters().step());
    const Range own = RowsToScore();
    Score total(workload.loss.get(), at::kCPU);
    std::vector<at::Tensor> totals(rounds_.crew().size());
    MUSTER_RETURN_IF_ERROR(rounds_.crew().Run([&](Trainer& trainer, int index) -> absl::Status {
      trainer.flat()[0].copy_(parameters);
      trainer.LoadBuffers(state_.shared);
      Evaluator evaluator(workload, trainer.device(), trainer.tensors());
      const Range share = Share(own.size(), index, std::ssize(totals));
      MUSTER_ASSIGN_OR_RETURN(const Score score,
                              ScoreRows(workload, trainer.device(), evaluator,
                                        {own.begin + share.begin, own.begin + share.end},
                                        share.size(), spec_.data().partitions(), [&] {
                                          context_.show_activity();
                                          return context_.abort.stop_requested() ? GroupAborted()
                                                                                 : absl::OkStatus();
                                        }));
      totals[index] = score.totals().cpu();
      return absl::OkStatus();
    }));
    const at::Tensor& sum = total.totals().copy_(at::stack(totals).sum(0));
    MUSTER_RETURN_IF_ERROR(
        context_.transport.Sum({sum.mutable_data_ptr<double>(), static_cast<size_t>(sum.numel())}));
    const v1::Validation validation = total.Result(workload.data.labels_are_tokens);
    if (validation.examples() == 0) return absl::OkStatus();

    stored::v1::Counters next = counters();
    // A loss over only some sites' rows cannot be compared with the others.
    const bool sites_missing =
        scores_own_rows() && context_.generation.members_size() < spec_.data().partitions();
    if (!sites_missing) RecordValidation(spec_, validation.loss(), next);
    state_.shared.set_counters(next);
    PostValidation(spec_, validation, next.rounds().epoch(), next, mailbox_);
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> Finish(const at::Tensor& parameters) {
    MUSTER_RETURN_IF_ERROR(RefreshLanes(context_, state_.shared));
    std::string folder;
    MUSTER_RETURN_IF_ERROR(WithGatheredSnapshot(context_, state_, [&](const Snapshot& snapshot) {
      if (context_.abort.stop_requested()) return absl::OkStatus();
      Snapshot result = snapshot;
      const TensorsByName views = context_.workload.layout.Views(parameters);
      for (NamedTensor& tensor : result.model) {
        if (tensor.role == TensorRole::kTrained) tensor.values = views.at(tensor.names.front());
      }
      return checkpointer_.Finish(result, snapshot, context_.generation, folder);
    }));
    return folder;
  }

  const RoundContext& context_;
  const v1::JobSpec& spec_;
  AveragingState& state_;
  Mailbox& mailbox_;
  Checkpointer& checkpointer_;
  Rounds rounds_;
  int64_t saved_step_ = counters().step();
};

}  // namespace

absl::StatusOr<std::string> RunRounds(const RoundContext& context, AveragingState& state,
                                      Mailbox& mailbox, Checkpointer& checkpointer) {
  return RoundLoop(context, state, mailbox, checkpointer).Run();
}

absl::Status WithGatheredSnapshot(const RoundContext& context, const AveragingState& state,
                                  absl::FunctionRef<absl::Status(const Snapshot&)> use) {
  MUSTER_ASSIGN_OR_RETURN(const LocalStates partitions, GatherLocalStates(context, state));
  return context.rank == 0 ? use(state.View(partitions)) : absl::OkStatus();
}

}  // namespace muster
