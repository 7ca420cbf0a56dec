#include <deque>

#include <absl/log/absl_check.h>
#include <absl/strings/str_cat.h>

#include "worker/data/order/mix_history.h"
#include "worker/device/device_threads.h"
#include "worker/job/strategy.h"
#include "worker/step/sharded.h"

namespace muster {
namespace {

bool ChooseGlobalBatch(const Workload& workload, const TrainingState& state,
                       const std::optional<MixHistory>& mixes, int64_t step, StepRows& chosen) {
  if (workload.lanes == nullptr) {
    workload.schedule.RowsOf(step - 1, chosen.rows, mixes->After(step - 1));
  } else {
    const stored::v1::Lane& lane = state.balance()->lanes(0);
    if (workload.lanes->EpochIsOver(0, lane, step - 1)) return false;
    workload.lanes->RowsOf(0, lane, step - 1, chosen.rows);
    chosen.place = workload.lanes->PlaceOf(0, lane, step - 1);
  }
  chosen.random = Random(RandomUse::kPass, {workload.spec.seed()}).With(step);
  chosen.epoch = (step - 1) / (workload.schedule.mix() ? 1 : workload.schedule.steps_per_epoch());
  chosen.full = std::ssize(chosen.rows) == workload.schedule.CountRows(0);
  return true;
}

// All devices of all workers hold the state between them, replicated or in shards, and each has a
// trainer. They meet in every step or, under averaging with groups, in every round.
class Synchronous final : public Strategy {
 public:
  Synchronous(const GenerationContext& context, Group& all, Group* own_group, ShardStore* shards)
      : context_(context),
        backend_(context.setup.backend),
        all_(all),
        own_group_(own_group),
        shards_(shards),
        threads_(&backend_, context.topology.busy_devices()) {
    const TrainingState& state = context.state;
    for (int index = 1; index < threads_.size() && !backend_.shares_memory(); ++index) {
      copies_.emplace_back(&state.layout(), backend_.devices()[index], state.slots().size())
          .CopyFrom(state);
    }
  }

  absl::Status CatchUp(const HealPlan& plan) override {
    const int64_t step = context_.state.counters().step();
    const bool one_behind =
        plan.has_state && (averages_ ? step < plan.step : step + 1 == plan.step);
    // Allocating on a GPU may wait for the other devices' collectives, so it comes first.
    std::vector<at::Tensor> scratch;
    for (const at::Device device : backend_.devices()) {
      const bool shared = !scratch.empty() && backend_.shares_memory();
      scratch.push_back(
          shared ? scratch.front()
                 : AllocateScratch(context_.state, averages_ ? at::Device(at::kCPU) : device));
    }
    MUSTER_RETURN_IF_ERROR(OnDevices([&](const DeviceContext& device) {
      HealPlan own = plan;
      own.writes_counters = device.keeps_state();
      return Heal(device.channel(), own, device.state, scratch[device.index],
                  [&] { device.Enter(Phase::kHeal, plan.step); });
    }));
    if (!plan.joiners.empty() && context_.topology.member().behind()) {
      for (TrainingState& copy : copies_) copy.CopyFrom(context_.state);
    }
    if (shards_ == nullptr || !one_behind) return absl::OkStatus();
    // After an error, nothing could tell which step the shards are at.
    ABSL_CHECK_OK(OnDevices([&](const DeviceContext& device) {
      if (!averages_) UpdateShards(device, context_.state.last_change());
      if (const auto finish = std::exchange(device.shards->finish_round, nullptr)) finish();
      return absl::OkStatus();
    }));
    return absl::OkStatus();
  }

  absl::Status Place() override {
    if (shards_ == nullptr || context_.generation.sharers() == 0) return absl::OkStatus();
    return shards_->Reshard(context_.generation.number(), context_.topology,
                            [&](Work work) { return OnDevices(work); });
  }

  absl::Status Run(absl::FunctionRef<absl::Status(Trainer&)> loop) override {
    const stored::v1::Counters start = context_.state.counters();
    cut_ = ChooseBatchCut(context_.workload.model, context_.workload.data.train->has_unequal_rows(),
                          backend_.devices()[0], context_.generation, start);
    if (!averages_) mixes_.emplace(context_.workload.schedule, context_.generation, start);
    ExplainIdleDevices();
    return OnDevices([&](const DeviceContext& device) {
      if (averages_ && !context_.generation.errand())
        return RunGroupTrainer(context_, device, loop);
      return loop(*MakeStepTrainer(context_, device, start));
    });
  }

 private:
  using Work = absl::FunctionRef<absl::Status(const DeviceContext&)>;

  absl::Status OnDevices(Work work) {
    const auto run = [&](int index) {
      TrainingState& state = index == 0 || copies_.empty() ? context_.state : copies_[index - 1];
      PhaseClock clock;
      return work({.workload = context_.workload,
                   .backend = backend_,
                   .index = index,
                   .collective = all_.device(index),
                   .group = own_group_ == nullptr ? nullptr : &own_group_->device(index),
                   .groups = context_.topology.group_ranks(),
                   .device_counts = context_.topology.device_counts(),
                   .through_host = averages_,
                   .state = state,
                   .sharers = backend_.shares_memory() ? threads_.size() : 1,
                   .shards = shards_ == nullptr ? nullptr : &shards_->on(index),
                   .rows = std::bind_front(ChooseGlobalBatch, std::cref(context_.workload),
                                           std::cref(state), std::cref(mixes_)),
                   .cut = cut_,
                   .order_link = context_.order_link,
                   .clock = clock,
                   .fault_hook = context_.setup.fault_hook,
                   .show_activity = [this] { context_.setup.mailbox.PostActivity(); }});
    };
    return threads_.Run(run, [&](int index) {
      all_.device(index).Leave();
      if (own_group_ != nullptr) own_group_->device(index).Leave();
    });
  }

  void ExplainIdleDevices() const {
    const int devices = (averages_ && own_group_ != nullptr ? *own_group_ : all_).device(0).size();
    if (cut_.virtual_devices == 0 || devices <= cut_.virtual_devices) return;
    const std::string& reason = context_.workload.model.needs_whole_batch;
    context_.setup.mailbox.PostNotice(
        context_.generation.step(),
        absl::StrCat(
            "only ", cut_.virtual_devices, " of ", devices,
            averages_ ? " devices of a group" : " devices", " get rows, since ",
            reason.empty()
                ? absl::StrCat("the model's result depends on how a batch is cut; a job that ",
                               averages_ ? "is to use them all" : "is to grow",
                               " needs a higher virtual_devices")
                : reason + "; with a higher virtual_devices, each part of a batch "
                           "is computed apart, as under DDP"));
  }

  const GenerationContext& context_;
  const Backend& backend_;
  Group& all_;
  Group* own_group_;
  bool averages_ = Averages(context_.workload.spec);
  ShardStore* shards_;
  BatchCut cut_;
  // Set while the devices take steps together.
  std::optional<MixHistory> mixes_;
  // The state on each device but the first, unless the devices share memory.
  std::deque<TrainingState> copies_;
  DeviceThreads threads_;
};

}  // namespace

std::unique_ptr<Strategy> MakeSynchronous(const GenerationContext& context, Group& all,
                                          Group* own_group, ShardStore* shards) {
  return std::make_unique<Synchronous>(context, all, own_group, shards);
}

}  // namespace muster
