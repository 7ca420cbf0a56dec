#include "worker/averaging/local_round.h"

#include <chrono>
#include <ranges>

#include "common/base/random.h"
#include "common/base/status.h"
#include "worker/base/slice.h"
#include "worker/data/loader/site_moments.h"
#include "worker/optim/learning_rate.h"

namespace muster {
namespace {

using Clock = std::chrono::steady_clock;

at::Tensor On(at::Device device, const at::Tensor& tensor) {
  return tensor.defined() ? tensor.to(device) : tensor;
}

}  // namespace

LocalRound::LocalRound(const RoundContext* context, const AveragingState* state, const Round* round,
                       int device, int devices)
    : context_(context),
      state_(state),
      round_(round),
      totals_(&context->workload.model.training, static_cast<int>(round->plan.steps.size())) {
  int place = 0;
  for (const int partition : context->member().partitions()) {
    if (round->plan.steps[partition] > 0 && place++ % devices == device) {
      partitions_.push_back(partition);
    }
  }
}

LocalState LocalRound::StateOf(int partition) const {
  const auto found = state_->local.find(partition);
  return found == state_->local.end() ? LocalState() : found->second;
}

Vectors LocalRound::VectorsOf(const Trainer& trainer, const LocalState& local) const {
  if (!shared_.anchor.defined()) {
    shared_ = {.anchor = On(trainer.device(), state_->shared.flat()[0]),
               .momentum = On(trainer.device(), state_->momentum),
               .trained = trainer.flat()[0],
               .difference = trainer.message()};
  }
  Vectors vectors = shared_;
  vectors.kept = On(trainer.device(), local.vectors[LocalState::kKept]);
  return vectors;
}

Terms LocalRound::Resolve(const Terms& terms, const LocalState& local) const {
  if (local.vectors[LocalState::kKept].defined()) return terms;
  return Substitute(terms, Vector::kKept, round_->rule.first_kept);
}

Terms LocalRound::AddToMessage(int partition, const Terms& terms, const Progress& progress) {
  const double share = round_->shares[partition];
  totals_[RoundTotals::kShare] += share;
  totals_[RoundTotals::kSenders] += 1;
  totals_[RoundTotals::kSteps] += share * static_cast<double>(progress.updates);
  totals_[RoundTotals::kWork] += share * progress.work;
  const double weight = round_->rule.divides_by_work ? share / progress.work : share;
  return weight * terms + (std::exchange(has_message_, true) ? 1 : 0) * kDifference;
}

void LocalRound::SumBeforeSteps(Trainer& trainer, const Terms& terms, Range range) {
  for (const int partition : partitions_) {
    const LocalState local = StateOf(partition);
    Evaluate(context_->backend, VectorsOf(trainer, local), range,
             {{trainer.message(), AddToMessage(partition, Resolve(terms, local), {})}});
  }
  if (!has_message_) Slice(trainer.message(), range).zero_();
}

absl::Status LocalRound::SumGradients(Trainer& trainer) {
  trainer.message().zero_();
  trainer.flat()[0].copy_(state_->shared.flat()[0]);
  for (const int partition : partitions_) {
    trainer.LoadBuffers(state_->shared);
    MUSTER_ASSIGN_OR_RETURN(const Trainer::Step step,
                            Plan(trainer.clock(), partition, /*taken=*/0, /*updates=*/0));
    const Trainer::Outcome outcome = trainer.ComputeGradient(step);
    Count(partition, /*taken=*/0, step, outcome);
    if (!outcome.finite) totals_[RoundTotals::kNonFinite] += 1;
    trainer.message().add_(trainer.gradient());
    trainer.KeepBuffers();
    totals_.AddBuffers(trainer.tensors(), state_->shared.tensors(),
                       static_cast<double>(step.rows.size()), partition == round_->leader);
  }
  return absl::OkStatus();
}

absl::Status LocalRound::Train(Trainer& trainer) {
  const PhaseClock::Scope timed(trainer.clock(), PhaseClock::kUpdate);
  for (const int partition : partitions_) {
    const LocalState local = StateOf(partition);
    const int64_t updates_before = Load(trainer, local);
    MUSTER_ASSIGN_OR_RETURN(const Progress progress, TakeSteps(trainer, partition, updates_before));
    Store(trainer, partition, local, progress, updates_before);
  }
  if (!has_message_ && !round_->rule.in_background()) trainer.message().zero_();
  return absl::OkStatus();
}

int64_t LocalRound::Load(Trainer& trainer, const LocalState& local) const {
  const Vectors vectors = VectorsOf(trainer, local);
  const auto start = [&](Range range, const Terms& terms) {
    Evaluate(context_->backend, vectors, range, {{vectors.trained, Resolve(terms, local)}});
  };
  start({0, round_->last_fragment.begin}, kKept);
  start(round_->last_fragment, round_->rule.start);
  start({round_->last_fragment.end, vectors.trained.numel()}, kKept);
  trainer.LoadBuffers(state_->shared);

  const bool clears = round_->rule.clears_optimizer;
  const bool has_own = local.vectors[LocalState::kFirstMoment].defined();
  for (size_t buffer = 1; buffer < trainer.flat().size(); ++buffer) {
    if (clears) {
      trainer.flat()[buffer].zero_();
    } else {
      trainer.flat()[buffer].copy_(has_own ? local.vectors[LocalState::kFirstMoment + buffer - 1]
                                           : state_->shared.flat()[buffer]);
    }
  }
  if (clears) return 0;
  return has_own ? local.updates : counters().rounds().warmup_updates();
}

absl::Status LocalRound::ChooseRows(PhaseClock& clock, int partition, int64_t steps_done,
                                    Trainer::Step& step) {
  const PhaseClock::Scope timed(clock, PhaseClock::kData);
  const Lanes* lanes = context_->workload.lanes.get();
  if (lanes == nullptr) {
    context_->workload.schedule.RowsOf(partition, steps_done, step.rows);
    return absl::OkStatus();
  }
  const stored::v1::Lane* lane =
      lanes_.contains(partition) ? &lanes_[partition] : &state_->shared.balance()->lanes(partition);
  if (lanes->EpochIsOver(partition, *lane, steps_done)) {
    const PhaseClock::Scope waiting(clock, PhaseClock::kOrdering);
    lane = &lanes_.try_emplace(partition, *lane).first->second;
    MUSTER_RETURN_IF_ERROR(lanes->EndEpoch(*context_->order_link, partition, lanes_[partition]));
  }
  lanes->RowsOf(partition, *lane, steps_done, step.rows);
  step.place = lanes->PlaceOf(partition, *lane, steps_done);
  return absl::OkStatus();
}

absl::StatusOr<Trainer::Step> LocalRound::Plan(PhaseClock& clock, int partition, int64_t taken,
                                               int64_t updates) {
  const int64_t of_job = counters().step() + taken;
  const int64_t of_partition = counters().rounds().partitions(partition).steps() + taken;
  context_->Enter(Phase::kForward, of_job + 1);
  Trainer::Step step{.key = Random(RandomUse::kPass, {context_->workload.spec.seed(),
                                                      static_cast<uint64_t>(partition),
                                                      static_cast<uint64_t>(of_partition)})
                                .Next(),
                     .change = {.update_number = updates + 1,
                                .learning_rate = LearningRate(context_->generation, of_job,
                                                              round_->steps_per_epoch),
                                .proximal = round_->rule.proximal}};
  MUSTER_RETURN_IF_ERROR(ChooseRows(clock, partition, of_partition, step));
  return step;
}

void LocalRound::Count(int partition, int64_t taken, const Trainer::Step& step,
                       const Trainer::Outcome& outcome) {
  context_->show_activity();
  const int64_t number = counters().step() + taken + 1;
  totals_.of(partition, RoundTotals::kTaken) += 1;
  totals_[RoundTotals::kExamples] += static_cast<double>(step.rows.size());
  if (!outcome.finite) return context_->on_skip(partition, number, step.rows);
  totals_[RoundTotals::kLoss] += outcome.loss;
  totals_[RoundTotals::kCount] += outcome.count;
  if (number % context_->workload.spec.log_every() == 0) {
    losses_[number].sum += outcome.loss;
    losses_[number].count += outcome.count;
    losses_[number].rows += std::ssize(step.rows);
  }
}

void LocalRound::BlurLossesOfFewRows() {
  for (StepLoss& loss : losses_ | std::views::values) {
    if (loss.rows >= kLeastValuesShared || loss.count == 0) continue;
    loss.sum = loss.count * totals_[RoundTotals::kLoss] / totals_[RoundTotals::kCount];
  }
}

absl::StatusOr<LocalRound::Progress> LocalRound::TakeSteps(Trainer& trainer, int partition,
                                                           int64_t updates_before) {
  const Workload& workload = context_->workload;
  const Clock::time_point start = Clock::now();
  const auto is_due = [&](int64_t taken) {
    const std::chrono::duration<double> spent = Clock::now() - start;
    return taken < round_->plan.steps[partition] &&
           (taken == 0 || !round_->plan.seconds ||
            spent.count() * static_cast<double>(partitions_.size()) < *round_->plan.seconds);
  };
  kernels::UpdateBuffers buffers = BuffersOf(trainer.flat());
  if (round_->rule.proximal != 0) buffers.anchor = shared_.anchor.const_data_ptr<float>();

  Progress progress;
  // How many gradients' worth the optimizer's momentum holds.
  double velocity = 0;
  int64_t in_a_row = counters().rounds().partitions(partition).skipped_in_a_row();
  absl::StatusOr<Trainer::Step> following;
  for (int64_t taken = 0;
       (trainer.is_ahead() || is_due(taken)) && in_a_row < workload.spec.max_skipped_steps();
       ++taken) {
    if (context_->abort.stop_requested()) return GroupAborted();
    const int64_t updates = updates_before + progress.updates;
    MUSTER_ASSIGN_OR_RETURN(
        const Trainer::Step step,
        trainer.is_ahead() ? following : Plan(trainer.clock(), partition, taken, updates));
    const Trainer::Outcome outcome = trainer.Take(step, buffers, [&]() -> const Trainer::Step* {
      if (!is_due(taken + 1)) return nullptr;
      following = Plan(trainer.clock(), partition, taken + 1, updates + 1);
      return following.ok() ? &*following : nullptr;
    });
    Count(partition, taken, step, outcome);
    if (!outcome.finite || outcome.count > 0) in_a_row = outcome.skipped ? in_a_row + 1 : 0;
    if (outcome.skipped) {
      totals_.of(partition, RoundTotals::kSkipped) += 1;
      continue;
    }
    ++progress.updates;
    velocity = workload.spec.optimizer().sgd().momentum() * velocity + 1;
    progress.work =
        (1 - step.change.learning_rate * step.change.proximal) * progress.work + velocity;
  }
  totals_.of(partition, RoundTotals::kSkippedInARow) = static_cast<double>(in_a_row);
  return progress;
}

void LocalRound::Store(Trainer& trainer, int partition, const LocalState& local,
                       const Progress& progress, int64_t updates_before) {
  const MergeRule& rule = round_->rule;
  const Vectors vectors = VectorsOf(trainer, local);
  LocalState& next = next_[partition];
  Equation keep;
  if (rule.keep)
    keep = {vectors.trained.new_empty(vectors.trained.sizes()), Resolve(*rule.keep, local)};
  Equation send;
  if (progress.updates > 0 && !rule.in_background()) {
    send = {trainer.message(), AddToMessage(partition, Resolve(rule.difference, local), progress)};
  }
  Evaluate(context_->backend, vectors, {0, vectors.trained.numel()}, {keep, send});

  next.vectors[LocalState::kKept] = keep.target;
  next.updates = updates_before + progress.updates;
  for (size_t buffer = 1; buffer < trainer.flat().size() && !rule.clears_optimizer; ++buffer) {
    next.vectors[LocalState::kFirstMoment + buffer - 1] = trainer.flat()[buffer].clone();
  }
  if (progress.updates == 0) return;
  totals_.AddBuffers(trainer.tensors(), state_->shared.tensors(), round_->shares[partition],
                     partition == round_->leader);
}

}  // namespace muster
