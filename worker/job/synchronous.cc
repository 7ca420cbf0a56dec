#include <deque>

#include <absl/log/absl_check.h>
#include <absl/strings/str_cat.h>

#include "worker/device/device_threads.h"
#include "worker/job/strategy.h"
#include "worker/step/sharded.h"

namespace muster {
namespace {

bool ChooseGlobalBatch(const Workload& workload, const TrainingState& state, int64_t step,
                       StepRows& chosen) {
  if (workload.lanes == nullptr) {
    workload.schedule.RowsOf(step - 1, chosen.rows);
  } else {
    const stored::v1::Lane& lane = state.balance()->lanes(0);
    if (workload.lanes->EpochIsOver(0, lane, step - 1)) return false;
    workload.lanes->RowsOf(0, lane, step - 1, chosen.rows);
    chosen.place = workload.lanes->PlaceOf(0, lane, step - 1);
  }
  chosen.random = Random(RandomUse::kPass, {workload.spec.seed()}).With(step);
  chosen.full = std::ssize(chosen.rows) == workload.schedule.CountRows(0);
  return true;
}

// All devices of all workers are one group, which holds the state replicated or in shards.
class Synchronous final : public Strategy {
 public:
  Synchronous(const GenerationContext& context, Group& group, ShardStore* shards)
      : context_(context),
        backend_(context.setup.backend),
        group_(group),
        shards_(shards),
        threads_(&backend_, context.topology.busy_devices()) {
    if (shards != nullptr) shards->Begin(context.generation.cut(), context.topology.HeldShards());
    const TrainingState& state = context.state;
    for (int index = 1; index < threads_.size() && !backend_.shares_memory(); ++index) {
      copies_.emplace_back(&state.layout(), backend_.devices()[index], state.slots().size())
          .CopyFrom(state);
    }
  }

  absl::Status CatchUp(const HealPlan& plan) override {
    const bool one_behind = plan.has_frozen && context_.state.counters().step() + 1 == plan.step;
    // Allocating on a GPU may wait for the other devices' collectives, so it comes first.
    std::vector<at::Tensor> scratch;
    for (const at::Device device : backend_.devices()) {
      const bool shared = !scratch.empty() && backend_.shares_memory();
      scratch.push_back(shared ? scratch.front() : AllocateScratch(context_.state, device));
    }
    MUSTER_RETURN_IF_ERROR(OnDevices([&](const DeviceContext& device) {
      HealPlan own = plan;
      own.writes_counters = device.keeps_state();
      return Heal(device.channel(), own, device.state, scratch[device.index],
                  [&] { device.Enter(Phase::kHeal, plan.step); });
    }));
    if (shards_ == nullptr || !one_behind) return absl::OkStatus();
    // After an error, nothing could tell which step the shards are at.
    ABSL_CHECK_OK(OnDevices([&](const DeviceContext& device) {
      UpdateShards(device, context_.state.last_change());
      return absl::OkStatus();
    }));
    return absl::OkStatus();
  }

  absl::Status Place() override {
    if (shards_ == nullptr || context_.generation.sharers() == 0) return absl::OkStatus();
    return shards_->Reshard(context_.generation.number(), context_.topology.WantedShards(),
                            [&](Work work) { return OnDevices(work); });
  }

  absl::Status Run(absl::FunctionRef<absl::Status(Trainer&)> loop) override {
    const stored::v1::Counters start = context_.state.counters();
    cut_ =
        ChooseBatchCut(context_.workload.model, backend_.devices()[0], context_.generation, start);
    ExplainIdleDevices();
    return OnDevices([&](const DeviceContext& device) {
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
                   .collective = group_.device(index),
                   .state = state,
                   .sharers = backend_.shares_memory() ? threads_.size() : 1,
                   .shards = shards_ == nullptr ? nullptr : &shards_->on(index),
                   .rows = std::bind_front(ChooseGlobalBatch, std::cref(context_.workload),
                                           std::cref(state)),
                   .cut = cut_,
                   .order_link = context_.order_link,
                   .clock = clock,
                   .fault_hook = context_.setup.fault_hook,
                   .show_activity = [this] { context_.setup.mailbox.PostActivity(); }});
    };
    return threads_.Run(run, [&](int index) { group_.device(index).Leave(); });
  }

  void ExplainIdleDevices() const {
    const int devices = group_.device(0).size();
    if (cut_.virtual_devices == 0 || devices <= cut_.virtual_devices) return;
    const std::string& reason = context_.workload.model.needs_whole_batch;
    context_.setup.mailbox.PostNotice(
        context_.generation.step(),
        absl::StrCat("only ", cut_.virtual_devices, " of ", devices, " devices get rows, since ",
                     reason.empty()
                         ? "the model's result depends on how a batch is cut; a job that "
                           "is to grow needs a higher virtual_devices"
                         : reason + "; with a higher virtual_devices, each part of a batch "
                                    "is computed apart, as under DDP"));
  }

  const GenerationContext& context_;
  const Backend& backend_;
  Group& group_;
  ShardStore* shards_;
  BatchCut cut_;
  // The state on each device but the first, unless the devices share memory.
  std::deque<TrainingState> copies_;
  DeviceThreads threads_;
};

}  // namespace

std::unique_ptr<Strategy> MakeSynchronous(const GenerationContext& context, Group& group,
                                          ShardStore* shards) {
  return std::make_unique<Synchronous>(context, group, shards);
}

}  // namespace muster
