#include "worker/averaging/rounds.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <ranges>

#include "common/base/status.h"
#include "common/protocol/wire_format.h"
#include "worker/averaging/round_record.h"
#include "worker/base/allocate.h"
#include "worker/base/slice.h"
#include "worker/data/order/mix_history.h"
#include "worker/kernels/step_decision.h"
#include "worker/optim/learning_rate.h"
#include "worker/optim/moving_average.h"
#include "worker/optim/plan_change.h"
#include "worker/optim/rules/merge_rule.h"
#include "worker/step/update.h"

namespace muster {
namespace {

using stored::v1::Counters;

// Fragments have equal numbers of weights, whatever the padding between the parameters.
Range FragmentOf(const FlatLayout& layout, int64_t round, int fragments) {
  int64_t weights = 0;
  for (const FlatLayout::Entry& entry : layout.entries()) weights += entry.size;
  const auto place_of = [&](int64_t weight) {
    for (const FlatLayout::Entry& entry : layout.entries()) {
      if (weight < entry.size) return entry.range.begin + weight;
      weight -= entry.size;
    }
    return layout.size();
  };
  const Range share = Share(weights, (round + fragments) % fragments, fragments);
  return {place_of(share.begin), place_of(share.end)};
}

// A worker's whole vectors are the one shard of a layout of their own.
ShardLayout LayoutOfShards(const RoundContext& context) {
  return context.group != nullptr ? context.group->device().shards->layout
                                  : ShardLayout(&context.workload.layout, 1);
}

std::span<float> ValuesOf(const at::Tensor& on_host) {
  return {on_host.mutable_data_ptr<float>(), static_cast<size_t>(on_host.numel())};
}

// `residual` is undefined unless there is one, or the format rounds.
absl::Status SumOverWorkers(Transport& transport, const at::Tensor& values, v1::NumberFormat format,
                            const at::Tensor& residual) {
  const at::Tensor on_host = values.cpu();
  if (residual.defined()) {
    on_host.add_(residual);
    residual.zero_();
  }
  MUSTER_RETURN_IF_ERROR(transport.Sum(
      ValuesOf(on_host), format, residual.defined() ? ValuesOf(residual) : std::span<float>()));
  values.copy_(on_host);
  return absl::OkStatus();
}

}  // namespace

Rounds::Rounds(const RoundContext* context, TrainingState* state)
    : context_(context),
      state_(state),
      planner_(&context->generation.spec(), counters(), context->topology.Partitions()),
      models_(context->group != nullptr ? 1 : context->topology.busy_devices()),
      threads_(&context->backend, static_cast<int>(models_.size())) {}

absl::Status Rounds::OnDevices(absl::FunctionRef<absl::Status(LocalModel&, int index)> work) {
  return threads_.Run([&](int index) {
    std::unique_ptr<LocalModel>& model = models_[index];
    if (model == nullptr)
      model = std::make_unique<LocalModel>(*context_, *state_, context_->first_device() + index);
    return work(*model, index);
  });
}

// Each GPU has one stream for its work, and a copy between two of them waits for both streams.
const at::Tensor& Rounds::SumMessages(Range range) {
  const at::Tensor& sum = models_.front()->message;
  for (const std::unique_ptr<LocalModel>& model : models_ | std::views::drop(1)) {
    Slice(sum, range).add_(Slice(model->message, range).to(sum.device()));
  }
  return sum;
}

Round Rounds::Describe(RoundPlan plan) const {
  const stored::v1::Rounds& rounds = counters().rounds();
  Round round{.plan = std::move(plan),
              .rule = RuleOf(SettingsAt(context_->generation, counters().step()).strategy()),
              .shares = std::vector<double>(rounds.partitions_size()),
              .steps_per_epoch = planner_.steps_per_epoch(),
              .mix = NextMix(context_->workload.schedule, context_->generation, counters())};
  const auto weight = [&](int partition) {
    return round.rule.weighs_rows ? static_cast<double>(rounds.partitions(partition).rows()) : 1;
  };
  double total = 0;
  for (const int partition : planner_.partitions()) total += weight(partition);
  for (const int partition : planner_.partitions() | std::views::reverse) {
    round.shares[partition] = weight(partition) / total;
    if (round.plan.steps[partition] > 0) round.leader = partition;
  }
  const int fragments = round.plan.synchronous ? 1 : round.rule.fragments;
  round.merged = FragmentOf(context_->workload.layout, rounds.done(), fragments);
  round.fragment = context_->Locate(round.merged);
  round.last_fragment =
      context_->Locate(FragmentOf(context_->workload.layout, rounds.done() - 1, fragments));
  return round;
}

// Only the sum of all residuals matters, so a worker pools those of its partitions.
void Rounds::Begin(Attempt& attempt) {
  for (int device = 0; device < devices(); ++device) {
    attempt.devices.emplace_back(context_, state_, &attempt.round, device, devices());
  }
  if (attempt.round.plan.synchronous) return;
  attempt.residual = idle_residual_;
  const auto allocate = [&] {
    if (attempt.residual.defined()) return;
    attempt.residual = AllocateZeros(state_->weights().numel(), at::kFloat, at::kCPU);
  };
  if (wire::Rounds(context_->workload.spec.compression())) allocate();
  for (const PartitionState& local : state_->partitions | std::views::values) {
    if (!local.slots[PartitionState::kResidual].defined()) continue;
    allocate();
    attempt.residual.add_(local.slots[PartitionState::kResidual]);
  }
}

absl::Status Rounds::SumBeforeSteps(Attempt& attempt, const Terms& terms, Range range) {
  MUSTER_RETURN_IF_ERROR(OnDevices([&](LocalModel& model, int index) {
    attempt.devices[index].SumBeforeSteps(model, terms, range);
    return absl::OkStatus();
  }));
  attempt.message = SumMessages(range);
  return absl::OkStatus();
}

// Only a message with a residual is compressed. The warm-up and the final mean never are.
absl::Status Rounds::ExchangeMessage(const Attempt& attempt, Range flat,
                                     const at::Tensor& residual) {
  const v1::NumberFormat format =
      residual.defined() ? context_->workload.spec.compression() : v1::FLOAT32;
  if (context_->group != nullptr)
    return context_->group->SumMessage(attempt.message, flat, format, residual);
  return SumOverWorkers(*context_->transport, Slice(attempt.message, flat), format,
                        residual.defined() ? Slice(residual, flat) : residual);
}

absl::Status Rounds::Compute(Attempt& attempt) {
  const Round& round = attempt.round;
  const bool in_background = !round.plan.synchronous && round.rule.in_background();
  // If the steps fail, its destructor waits for the exchange, which the abort that follows ends.
  CommThread background(&context_->backend, context_->first_device());
  if (in_background) {
    MUSTER_RETURN_IF_ERROR(SumBeforeSteps(attempt, round.rule.difference, round.fragment));
    // In the first round, every difference is zero.
    if (counters().rounds().done() > 0) {
      background.Post(context_->backend.AfterQueuedWork(
          [&] { return ExchangeMessage(attempt, round.merged, attempt.residual); }));
    }
  }
  MUSTER_RETURN_IF_ERROR(OnDevices([&](LocalModel& model, int index) {
    LocalRound& device = attempt.devices[index];
    return round.plan.synchronous ? device.SumGradients(model) : device.Train(model);
  }));
  if (!in_background) attempt.message = SumMessages(round.fragment);
  Prepare(attempt);
  timer_.Charge(RoundTimer::kCompute);
  const PhaseClock::Scope timed(clock(), PhaseClock::kCommunication);
  MUSTER_RETURN_IF_ERROR(background.AwaitAll());
  timer_.Charge(RoundTimer::kCommunicate);
  return absl::OkStatus();
}

void Rounds::Prepare(const Attempt& attempt) {
  PartitionStates next = state_->partitions;
  for (const LocalRound& device : attempt.devices) {
    for (const auto& [partition, local] : device.next()) next[partition] = local;
  }
  for (PartitionState& local : next | std::views::values)
    local.slots[PartitionState::kResidual].reset();
  if (context_->member().partitions().empty()) {
    idle_residual_ = attempt.residual;
  } else {
    next[context_->member().partitions(0)].slots[PartitionState::kResidual] = attempt.residual;
  }
  std::erase_if(next, [](const auto& entry) { return entry.second.empty(); });
  state_->pending = std::move(next);
}

// Returns a sum and a count for each logged step. Their number is known only from the totals.
absl::StatusOr<std::vector<double>> Rounds::ExchangeLosses(const Attempt& attempt, int64_t end_step,
                                                           Counters& next) {
  const int64_t every = context_->workload.spec.log_every();
  const int64_t first = counters().step() / every + 1;
  std::vector<double> values(2 * (end_step / every + 1 - first));
  for (const LocalRound& device : attempt.devices) {
    if (!context_->reports()) break;
    for (const auto& [step, loss] : device.losses()) {
      values[2 * (step / every - first)] += loss.sum;
      values[2 * (step / every - first) + 1] += loss.count;
    }
  }
  std::ranges::copy(timer_.Take(context_->bytes_sent()), std::back_inserter(values));
  MUSTER_RETURN_IF_ERROR(context_->Sum(values));
  timer_.Charge(RoundTimer::kWait);
  RoundTimer::Add(std::span(values).last(RoundTimer::kUses), context_->size(),
                  *next.mutable_rounds()->mutable_usage());
  values.resize(values.size() - RoundTimer::kUses);
  return values;
}

absl::StatusOr<Merger> Rounds::DecideOnGradient(const Attempt& attempt, RoundTotals& totals,
                                                Counters& next) {
  const Workload& workload = context_->workload;
  const PartitionGroup* group = context_->group;
  Change change = PlanChange(context_->generation, counters().step(), attempt.round.steps_per_epoch,
                             next.rounds().warmup_updates() + 1);
  const double clip_norm = change.clip_norm;
  // Every group has the same gradient.
  const bool counts = clip_norm > 0 && (group == nullptr || group->is_in_first_group());
  double squares = counts ? context_->backend.SumOfSquares({&attempt.message, 1}) : 0;
  if (clip_norm > 0 && group != nullptr) MUSTER_RETURN_IF_ERROR(group->Sum({&squares, 1}));
  std::array<double, kernels::kTrailerSlots> trailer{};
  trailer[kernels::kCount] = totals[RoundTotals::kCount];
  trailer[kernels::kNonFinite] = totals[RoundTotals::kNonFinite];
  const kernels::StepDecision decision =
      kernels::Decide(/*previous=*/{}, /*broken=*/false, trailer.data(), squares, clip_norm);
  if (decision.held) {
    next.set_updates(counters().updates());
    const bool empty = totals[RoundTotals::kCount] == 0 && totals[RoundTotals::kNonFinite] == 0;
    next.set_skipped_in_a_row(counters().skipped_in_a_row() + (empty ? 0 : 1));
    return Merger();
  }
  next.mutable_rounds()->set_warmup_updates(change.update_number);
  change.scale = decision.scale;
  return [&workload, &backend = context_->backend, layout = LayoutOfShards(*context_),
          change](const Shard& shard) { UpdateShard(workload, backend, change, layout, shard); };
}

Merger Rounds::DecideOnMerge(const Attempt& attempt, RoundTotals& totals, Counters& next) {
  const Round& round = attempt.round;
  next.mutable_rounds()->set_done(counters().rounds().done() + 1);
  const double share = totals[RoundTotals::kShare];
  if (share == 0) return nullptr;
  const Merge merge = round.rule.merge(
      {.learning_rate = (round.rule.in_background() ? counters() : next).rounds().learning_rate(),
       .partitions = totals[RoundTotals::kSenders],
       .mean_steps = totals[RoundTotals::kSteps] / share,
       .mean_work = totals[RoundTotals::kWork] / share});
  const auto of_mean = [&](const Terms& terms) {
    return Substitute(terms, Vector::kDifference, 1 / share * kDifference);
  };
  return [&backend = context_->backend, layout = LayoutOfShards(*context_), merged = round.merged,
          anchor = of_mean(merge.anchor), momentum = of_mean(merge.momentum.value_or(Terms())),
          average_gain = AverageGain(context_->workload.spec.optimizer(), counters().updates(),
                                     next.updates() - counters().updates())](const Shard& shard) {
    const Vectors vectors{.anchor = shard.slots.front(),
                          .momentum = SlotIn(shard.slots, layout.flat().outer_momentum_slot()),
                          .difference = shard.gradient};
    Evaluate(backend, vectors, layout.Within(shard.index, merged),
             {{vectors.anchor, anchor}, {vectors.momentum, momentum}});
    // The average takes the merged weights for those of each of the round's steps.
    const at::Tensor average = SlotIn(shard.slots, layout.flat().average_slot());
    if (average.defined()) average.lerp_(vectors.anchor, average_gain);
  };
}

absl::StatusOr<RoundResult> Rounds::Run(absl::FunctionRef<StopSaveFlags(int64_t step)> flags) {
  const auto start = std::chrono::steady_clock::now();
  timer_.Start();
  const v1::Period period = SettingsAt(context_->generation, counters().step()).period();
  Attempt attempt{.round = Describe(planner_.Plan(period, counters()))};
  const Round& round = attempt.round;
  Begin(attempt);
  MUSTER_RETURN_IF_ERROR(Compute(attempt));
  if (context_->workload.spec.data().has_private_()) {
    std::ranges::for_each(attempt.devices, &LocalRound::BlurLossesOfFewRows);
  }

  const PhaseClock::Scope timed(clock(), PhaseClock::kCommunication);
  // The totals go first, so that the wait for slower workers is told apart from the transfer.
  RoundTotals& totals = attempt.devices.front().totals();
  for (LocalRound& device : attempt.devices | std::views::drop(1)) totals.Add(device.totals());
  const int64_t step =
      counters().step() +
      (round.plan.seconds ? MostSteps(round.plan, totals) : std::ranges::max(round.plan.steps));
  const StopSaveFlags own = flags(step);
  if (!context_->reports()) std::ranges::fill(totals.values(), 0);
  totals[RoundTotals::kStop] = own.stop ? 1 : 0;
  totals[RoundTotals::kSave] = own.save ? 1 : 0;
  context_->Enter(Phase::kExchange, step);
  MUSTER_RETURN_IF_ERROR(context_->Sum(totals.values()));
  timer_.Charge(RoundTimer::kWait);
  if (round.plan.synchronous || !round.rule.in_background()) {
    MUSTER_RETURN_IF_ERROR(ExchangeMessage(attempt, round.merged, attempt.residual));
    timer_.Charge(RoundTimer::kCommunicate);
  }
  ChangedLanes lanes;
  for (const LocalRound& device : attempt.devices)
    lanes.insert(device.lanes().begin(), device.lanes().end());
  MUSTER_ASSIGN_OR_RETURN(auto balance, ShareLanes(*context_, *state_, lanes));
  Counters next = CountRound(context_->generation, round, totals, counters());
  MUSTER_ASSIGN_OR_RETURN(const Merger merge, round.plan.synchronous
                                                  ? DecideOnGradient(attempt, totals, next)
                                                  : DecideOnMerge(attempt, totals, next));
  PartitionGroup* group = context_->group;
  if (group != nullptr)
    MUSTER_RETURN_IF_ERROR(group->PrepareToFinish(attempt.message, *state_->pending, merge));
  MUSTER_ASSIGN_OR_RETURN(const std::vector<double> losses,
                          ExchangeLosses(attempt, next.step(), next));

  context_->Enter(Phase::kUpdate, next.step());
  clock().Switch(PhaseClock::kUpdate);
  if (group != nullptr) {
    MUSTER_RETURN_IF_ERROR(group->Finish());
  } else if (merge) {
    merge({.slots = {state_->slots().begin(), state_->slots().end()}, .gradient = attempt.message});
  }
  if (merge || !round.plan.synchronous) totals.ApplyBuffers(state_->tensors());
  planner_.Conclude(period, counters(), next);
  clock().Switch(PhaseClock::kNone);
  clock().MoveTo(*next.mutable_phase_seconds());
  next.set_train_seconds(
      next.train_seconds() +
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  RoundResult result{
      .flags = {.stop = totals[RoundTotals::kStop] > 0, .save = totals[RoundTotals::kSave] > 0},
      .metrics = MetricsOf(context_->generation, round, losses, next)};
  state_->set_counters(next);
  state_->set_balance(std::move(balance));
  state_->partitions = *std::exchange(state_->pending, std::nullopt);
  timer_.Charge(RoundTimer::kCompute);
  return result;
}

absl::StatusOr<at::Tensor> Rounds::Result() {
  const at::Tensor& anchor = state_->weights();
  RoundPlan plan;
  for (const auto& partition : counters().rounds().partitions()) {
    plan.steps.push_back(partition.in_last_round() ? 1 : 0);
  }
  Attempt attempt{.round = Describe(std::move(plan))};
  const std::optional<Terms> result = attempt.round.rule.result;
  if (!result || counters().rounds().done() == 0) return anchor;

  Begin(attempt);
  const Range whole{0, anchor.numel()};
  MUSTER_RETURN_IF_ERROR(SumBeforeSteps(attempt, kAnchor - *result, whole));
  double share = 0;
  for (LocalRound& device : attempt.devices) {
    if (context_->reports()) share += device.totals()[RoundTotals::kShare];
  }
  MUSTER_RETURN_IF_ERROR(context_->Sum({&share, 1}));
  MUSTER_RETURN_IF_ERROR(ExchangeMessage(attempt, {0, context_->workload.layout.size()}, {}));
  return share > 0 ? anchor.sub(attempt.message, 1 / share) : anchor;
}

}  // namespace muster
