#include "worker/job/training_loop.h"

#include "common/spec/strategy_kind.h"
#include "worker/job/early_stopping.h"
#include "worker/job/piece_saver.h"
#include "worker/job/validation.h"
#include "worker/optim/learning_rate.h"

namespace muster {
namespace {

// Decides what follows each step or round, alike for every strategy.
class TrainingLoop {
 public:
  TrainingLoop(const GenerationContext& context, Checkpointer& checkpointer, Trainer& trainer)
      : context_(context),
        spec_(context.generation.spec()),
        mailbox_(context.setup.mailbox),
        checkpointer_(checkpointer),
        trainer_(trainer),
        pieces_(context, checkpointer, trainer) {}

  // Does all that an errand does: it answers the coordinator's requests.
  absl::Status Answer() { return SaveState({}); }

  // A generation that starts where a validation is due makes it again, since the last may have
  // broken just then. The log keeps one line.
  absl::Status Run(std::string& result) {
    MUSTER_RETURN_IF_ERROR(trainer_.Open());
    for (StopSaveFlags last;;) {
      if (counters().step() > 0 && trainer_.ValidationIsDue()) MUSTER_RETURN_IF_ERROR(Validate());
      const bool finished = IsFinished();
      const bool saves = last.save || IsBestSoFar(spec_, counters());
      if (finished || saves || last.stop) MUSTER_RETURN_IF_ERROR(trainer_.RefreshOrders());
      // The last step's checkpoint is written with the result.
      if (finished) return Finish(result);
      if (saves) MUSTER_RETURN_IF_ERROR(Save(/*stops=*/last.stop));
      if (last.stop) return pieces_.Await();
      MUSTER_ASSIGN_OR_RETURN(last,
                              trainer_.Advance([&](int64_t step) { return FlagsAfter(step); }));
      MUSTER_RETURN_IF_ERROR(pieces_.Poll());
      MUSTER_RETURN_IF_ERROR(CheckSkippedSteps(spec_, counters()));
      if (counters().updates() == 0 && (HasSeenAllRows() || IsFinished())) {
        return CheckHasLearnt(counters());
      }
    }
  }

 private:
  const stored::v1::Counters& counters() const { return trainer_.counters(); }
  bool IsFinished() const { return trainer_.LimitReached() || StopsEarly(spec_, counters()); }

  // Partitions have epochs of their own, so an averaging job is judged only at its end.
  bool HasSeenAllRows() const {
    return !in_rounds_ && counters().step() >= context_.workload.schedule.steps_per_epoch();
  }

  StopSaveFlags FlagsAfter(int64_t step) const {
    const bool stop = mailbox_.stop_wanted() || context_.abort.stop_requested();
    // The coordinator may be shutting down too, and only a whole state can be saved without it.
    const bool saves_for_exit =
        stop && mailbox_.draining() && (context_.topology.workers() > 1 || Shards(spec_));
    // Only the writer knows whether checkpoints pile up.
    const bool wanted = trainer_.is_first_of_job() && (checkpointer_.IsAsked() || IsDue(step));
    return {.stop = stop, .save = saves_for_exit || wanted};
  }

  // A round may pass the step of a checkpoint, and with a period in seconds the writer may learn of
  // that a round late.
  bool IsDue(int64_t step) const {
    return checkpointer_.IsDue(spec_, in_rounds_ ? saved_step_ : step - 1, step,
                               counters().train_seconds());
  }

  absl::Status Validate() {
    MUSTER_ASSIGN_OR_RETURN(v1::Validation validation, trainer_.Validate(/*slot=*/0));
    // Sites may have no rows to score.
    if (validation.examples() == 0) return absl::OkStatus();
    if (const auto slot = context_.workload.layout.average_slot();
        slot && counters().updates() > 0) {
      MUSTER_ASSIGN_OR_RETURN(*validation.mutable_ema(), trainer_.Validate(*slot));
    }
    stored::v1::Counters next = counters();
    // A loss over only some sites' rows cannot be compared with the others.
    if (!ScoresOwnRows(spec_) || context_.topology.workers() >= spec_.data().partitions()) {
      RecordValidation(spec_, validation, next);
    }
    trainer_.set_counters(next);
    if (trainer_.is_first_of_worker())
      PostValidation(spec_, validation, trainer_.epoch(), next, mailbox_);
    return absl::OkStatus();
  }

  absl::Status SaveState(Checkpointer::Options options) {
    std::optional<StatePart> part = trainer_.OwnPart();
    MUSTER_RETURN_IF_ERROR(trainer_.WithWholeSnapshot([&](const Snapshot& snapshot) {
      return part ? checkpointer_.AnswerForWeights(snapshot)
                  : checkpointer_.Save(snapshot, context_.generation, options);
    }));
    return part ? pieces_.Save(*std::move(part), options) : absl::OkStatus();
  }

  absl::Status Save(bool stops) {
    const bool best = IsBestSoFar(spec_, counters());
    const bool due = trainer_.is_first_of_job() && IsDue(counters().step());
    // The best is not left to the background: should a worker die, the others still have it.
    MUSTER_RETURN_IF_ERROR(SaveState({.checkpoint = best || stops || due, .in_background = !best}));
    saved_step_ = counters().step();
    if (stops) MUSTER_RETURN_IF_ERROR(pieces_.Await());
    if (stops && trainer_.is_first_of_worker()) checkpointer_.OnSavedByGroup(saved_step_);
    return absl::OkStatus();
  }

  absl::Status Finish(std::string& folder) {
    MUSTER_RETURN_IF_ERROR(CheckHasLearnt(counters()));
    MUSTER_ASSIGN_OR_RETURN(const at::Tensor weights, trainer_.ResultWeights());
    MUSTER_RETURN_IF_ERROR(pieces_.Await());
    std::optional<StatePart> part = trainer_.OwnPart();
    // Only the first trainer may touch `folder`, which the worker's others share.
    bool staged = false;
    // The model comes first: if the disk has room for only one, it is the one that matters.
    MUSTER_RETURN_IF_ERROR(
        trainer_.WithWholeSnapshot([&](const Snapshot& snapshot) -> absl::Status {
          if (context_.abort.stop_requested()) return absl::OkStatus();
          Snapshot result = snapshot;
          if (!snapshot.result.empty()) result.model = snapshot.result;
          if (weights.defined()) {
            const TensorsByName views = context_.workload.layout.Views(weights);
            for (NamedTensor& tensor : result.model) {
              if (tensor.role == TensorRole::kTrained)
                tensor.values = views.at(tensor.names.front());
            }
          }
          MUSTER_RETURN_IF_ERROR(checkpointer_.StageResult(result, context_.generation, folder));
          staged = !folder.empty();
          if (!staged || part) return absl::OkStatus();
          return checkpointer_.Save(snapshot, context_.generation, {.checkpoint = true});
        }));
    return part ? pieces_.Save(*std::move(part), {.checkpoint = staged}) : absl::OkStatus();
  }

  const GenerationContext& context_;
  const v1::JobSpec& spec_;
  Mailbox& mailbox_;
  Checkpointer& checkpointer_;
  Trainer& trainer_;
  PieceSaver pieces_;
  bool in_rounds_ = Averages(spec_);
  int64_t saved_step_ = counters().step();
};

}  // namespace

absl::Status RunTrainingLoop(const GenerationContext& context, Checkpointer& checkpointer,
                             Trainer& trainer, std::string& result) {
  TrainingLoop loop(context, checkpointer, trainer);
  if (context.generation.errand()) return loop.Answer();
  MUSTER_RETURN_IF_ERROR(
      CheckCooldown(context.generation, context.workload.schedule.steps_per_epoch()));
  return loop.Run(result);
}

}  // namespace muster
