#include "worker/averaging/local_round.h"

#include <chrono>
#include <ranges>

#include "common/base/random.h"
#include "common/base/status.h"
#include "worker/base/catch_errors.h"
#include "worker/base/slice.h"
#include "worker/data/loader/site_moments.h"
#include "worker/optim/plan_change.h"

namespace muster {
namespace {

using Clock = std::chrono::steady_clock;

at::Tensor On(at::Device device, const at::Tensor& tensor) {
  return tensor.defined() ? tensor.to(device) : tensor;
}

}  // namespace

LocalRound::LocalRound(const RoundContext* context, const TrainingState* state, const Round* round,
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

PartitionState LocalRound::StateOf(int partition) const {
  const auto found = state_->partitions.find(partition);
  return found == state_->partitions.end() ? PartitionState() : found->second;
}

Vectors LocalRound::VectorsOf(const LocalModel& model, const PartitionState& local) const {
  if (!shared_.anchor.defined()) {
    shared_ = {.anchor = On(model.device, state_->weights()),
               .momentum = On(model.device, state_->outer_momentum()),
               .trained = model.state.weights(),
               .difference = model.message};
  }
  Vectors vectors = shared_;
  vectors.kept = On(model.device, local.slots[PartitionState::kKept]);
  return vectors;
}

Terms LocalRound::Resolve(const Terms& terms, const PartitionState& local) const {
  if (local.slots[PartitionState::kKept].defined()) return terms;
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

void LocalRound::SumBeforeSteps(LocalModel& model, const Terms& terms, Range range) {
  for (const int partition : partitions_) {
    const PartitionState local = StateOf(partition);
    Evaluate(context_->backend, VectorsOf(model, local), range,
             {{model.message, AddToMessage(partition, Resolve(terms, local), {})}});
  }
  if (!has_message_) Slice(model.message, range).zero_();
}

absl::Status LocalRound::SumGradients(LocalModel& model) {
  model.message.zero_();
  model.state.weights().copy_(state_->weights());
  for (const int partition : partitions_) {
    model.LoadBuffers(*state_);
    PointAt(model, partition);
    MUSTER_ASSIGN_OR_RETURN(const StepRequest request,
                            Plan(model.clock, partition, /*taken=*/0, /*updates=*/0));
    MUSTER_ASSIGN_OR_RETURN(const StepResult result, NamingRows(partition, request.step, [&] {
                              return model.engine->ComputeGradient(request.step);
                            }));
    const int64_t rows = Count(partition, /*taken=*/0, result);
    if (result.non_finite) totals_[RoundTotals::kNonFinite] += 1;
    model.message.add_(model.engine->gradient());
    totals_.AddBuffers(model.state.tensors(), state_->tensors(), static_cast<double>(rows),
                       partition == round_->leader);
  }
  return absl::OkStatus();
}

absl::Status LocalRound::Train(LocalModel& model) {
  const PhaseClock::Scope timed(model.clock, PhaseClock::kUpdate);
  for (const int partition : partitions_) {
    const PartitionState local = StateOf(partition);
    const int64_t updates_before = Load(model, local);
    PointAt(model, partition);
    MUSTER_ASSIGN_OR_RETURN(const Progress progress, TakeSteps(model, partition, updates_before));
    Store(model, partition, local, progress, updates_before);
  }
  if (!has_message_ && !round_->rule.in_background()) model.message.zero_();
  return absl::OkStatus();
}

int64_t LocalRound::Load(LocalModel& model, const PartitionState& local) const {
  const Vectors vectors = VectorsOf(model, local);
  const auto start = [&](Range range, const Terms& terms) {
    Evaluate(context_->backend, vectors, range, {{vectors.trained, Resolve(terms, local)}});
  };
  start({0, round_->last_fragment.begin}, kKept);
  start(round_->last_fragment, round_->rule.start);
  start({round_->last_fragment.end, vectors.trained.numel()}, kKept);
  model.LoadBuffers(*state_);

  const bool clears = round_->rule.clears_optimizer;
  const bool has_own = local.slots[PartitionState::kFirstMoment].defined();
  for (size_t slot = 1; slot < model.state.slots().size(); ++slot) {
    if (clears) {
      model.state.slots()[slot].zero_();
    } else {
      model.state.slots()[slot].copy_(has_own ? local.slots[PartitionState::kFirstMoment + slot - 1]
                                              : state_->slots()[slot]);
    }
  }
  if (clears) return 0;
  return has_own ? local.updates : counters().rounds().warmup_updates();
}

void LocalRound::PointAt(LocalModel& model, int partition) const {
  model.rows = std::bind_front(&LocalRound::ChooseRows, this, partition);
  model.engine->OnStateReplaced();
}

const stored::v1::Lane& LocalRound::LaneOf(int partition) const {
  return lanes_.contains(partition) ? lanes_.at(partition) : state_->balance()->lanes(partition);
}

bool LocalRound::ChooseRows(int partition, int64_t step, StepRows& chosen) const {
  const Workload& workload = context_->workload;
  const int64_t done = step - 1;
  // The step after the round's last would be gathered for nothing.
  const int64_t taken = done - counters().rounds().partitions(partition).steps();
  if (taken == round_->plan.steps[partition]) return false;
  if (workload.lanes == nullptr) {
    workload.schedule.RowsOf(partition, done, chosen.rows, round_->mix);
  } else {
    if (workload.lanes->EpochIsOver(partition, LaneOf(partition), done)) return false;
    workload.lanes->RowsOf(partition, LaneOf(partition), done, chosen.rows);
    chosen.place = workload.lanes->PlaceOf(partition, LaneOf(partition), done);
  }
  const Random of_partition(RandomUse::kPass, {workload.spec.seed()});
  chosen.random = Random(RandomUse::kPass, {of_partition.With(partition).With(done).Next()});
  chosen.epoch =
      done / (workload.schedule.mix() ? 1 : workload.schedule.StepsPerEpochOf(partition));
  chosen.full = std::ssize(chosen.rows) == RowsPerStep(workload.spec, partition);
  return true;
}

absl::StatusOr<StepResult> LocalRound::NamingRows(
    int partition, int64_t step, absl::FunctionRef<absl::StatusOr<StepResult>()> run) const {
  try {
    return run();
  } catch (const ModelError& error) {
    StepRows chosen;
    ChooseRows(partition, step, chosen);
    throw ModelError(absl::StrCat(error.what(), "; in step ", step, " of partition ", partition,
                                  context_->name_rows(chosen.rows)));
  }
}

absl::StatusOr<StepRequest> LocalRound::Plan(PhaseClock& clock, int partition, int64_t taken,
                                             int64_t updates) {
  const int64_t of_job = counters().step() + taken;
  const int64_t of_partition = counters().rounds().partitions(partition).steps() + taken;
  context_->Enter(Phase::kForward, of_job + 1);
  const Lanes* lanes = context_->workload.lanes.get();
  if (lanes != nullptr && lanes->EpochIsOver(partition, LaneOf(partition), of_partition)) {
    const PhaseClock::Scope waiting(clock, PhaseClock::kOrdering);
    stored::v1::Lane& lane = lanes_.try_emplace(partition, LaneOf(partition)).first->second;
    MUSTER_RETURN_IF_ERROR(lanes->EndEpoch(*context_->order_link, partition, lane));
  }
  Change change = PlanChange(context_->generation, of_job, round_->steps_per_epoch, updates + 1);
  change.proximal = round_->rule.proximal;
  const bool pulls = change.proximal != 0 && !round_->plan.synchronous;
  return StepRequest{.step = of_partition + 1,
                     .change = change,
                     .anchor = pulls ? shared_.anchor.const_data_ptr<float>() : nullptr};
}

int64_t LocalRound::Count(int partition, int64_t taken, const StepResult& result) {
  context_->show_activity();
  const int64_t number = counters().step() + taken + 1;
  const int64_t done = counters().rounds().partitions(partition).steps() + taken;
  const int64_t rows = context_->workload.schedule.CountRows(partition, done);
  totals_.of(partition, RoundTotals::kTaken) += 1;
  totals_[RoundTotals::kExamples] += static_cast<double>(rows);
  if (context_->workload.has_tokens()) {
    StepRows chosen;
    ChooseRows(partition, done + 1, chosen);
    totals_[RoundTotals::kTokens] +=
        static_cast<double>(context_->workload.CountTokens(chosen.rows));
  }
  if (result.non_finite) {
    StepRows faulty;
    ChooseRows(partition, done + 1, faulty);
    if (context_->reports()) context_->on_skip(partition, number, faulty.rows);
    return rows;
  }
  totals_[RoundTotals::kLoss] += result.loss_sum;
  totals_[RoundTotals::kCount] += result.count;
  if (number % context_->workload.spec.log_every() == 0) {
    StepLoss& logged = losses_[number];
    logged = {logged.sum + result.loss_sum, logged.count + result.count, logged.rows + rows};
  }
  return rows;
}

void LocalRound::BlurLossesOfFewRows() {
  for (StepLoss& loss : losses_ | std::views::values) {
    if (loss.rows >= kLeastValuesShared || loss.count == 0) continue;
    loss.sum = loss.count * totals_[RoundTotals::kLoss] / totals_[RoundTotals::kCount];
  }
}

absl::StatusOr<LocalRound::Progress> LocalRound::TakeSteps(LocalModel& model, int partition,
                                                           int64_t updates_before) {
  const Workload& workload = context_->workload;
  const Clock::time_point start = Clock::now();
  const auto has_time = [&] {
    const std::chrono::duration<double> spent = Clock::now() - start;
    return !round_->plan.seconds ||
           spent.count() * static_cast<double>(partitions_.size()) < *round_->plan.seconds;
  };
  // The devices of a group must stop together, so they ask their clocks before a step, and vote in
  // it.
  const bool votes = context_->group != nullptr;
  bool voted_to_stop = false;
  const auto is_due = [&](int64_t taken) {
    return taken < round_->plan.steps[partition] &&
           (taken == 0 || (votes ? !voted_to_stop : has_time()));
  };
  Progress progress;
  // How many gradients' worth the optimizer's momentum holds.
  double velocity = 0;
  int64_t in_a_row = counters().rounds().partitions(partition).skipped_in_a_row();
  // A step that the engine has been told of may be under way, so it is taken even if time is up.
  std::optional<StepRequest> promised;
  for (int64_t taken = 0;
       (promised || is_due(taken)) && in_a_row < workload.spec.max_skipped_steps(); ++taken) {
    if (context_->abort.stop_requested()) return GroupAborted();
    const int64_t updates = updates_before + progress.updates;
    if (!promised) {
      MUSTER_ASSIGN_OR_RETURN(promised, Plan(model.clock, partition, taken, updates));
    }
    StepRequest step = *std::exchange(promised, std::nullopt);
    step.flags.stop = votes && !has_time();
    const auto next = [&] {
      // Only a balancing ordering can fail a plan, and no engine runs ahead under one.
      if (is_due(taken + 1))
        promised = Plan(model.clock, partition, taken + 1, updates + 1).value();
      return promised;
    };
    MUSTER_ASSIGN_OR_RETURN(const StepResult result, NamingRows(partition, step.step, [&] {
                              return model.engine->Step(step, next);
                            }));
    voted_to_stop = result.flags.stop;
    Count(partition, taken, result);
    if (!result.empty) in_a_row = result.change.skipped ? in_a_row + 1 : 0;
    if (result.change.skipped) {
      promised.reset();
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

void LocalRound::Store(LocalModel& model, int partition, const PartitionState& local,
                       const Progress& progress, int64_t updates_before) {
  const MergeRule& rule = round_->rule;
  const Vectors vectors = VectorsOf(model, local);
  PartitionState& next = next_[partition];
  Equation keep;
  if (rule.keep)
    keep = {vectors.trained.new_empty(vectors.trained.sizes()), Resolve(*rule.keep, local)};
  Equation send;
  if (progress.updates > 0 && !rule.in_background()) {
    send = {model.message, AddToMessage(partition, Resolve(rule.difference, local), progress)};
  }
  Evaluate(context_->backend, vectors, {0, vectors.trained.numel()}, {keep, send});

  next.slots[PartitionState::kKept] = keep.target;
  next.updates = updates_before + progress.updates;
  for (size_t slot = 1; slot < model.state.slots().size() && !rule.clears_optimizer; ++slot) {
    next.slots[PartitionState::kFirstMoment + slot - 1] = model.state.slots()[slot].clone();
  }
  if (progress.updates == 0) return;
  totals_.AddBuffers(model.state.tensors(), state_->tensors(), round_->shares[partition],
                     partition == round_->leader);
}

}  // namespace muster
