#include "worker/job/replica.h"

#include <algorithm>
#include <thread>

#include <ATen/core/LegacyTypeDispatch.h>
#include <absl/log/absl_check.h>

#include "common/base/status.h"
#include "worker/base/catch_errors.h"
#include "worker/job/heal.h"
#include "worker/job/restore.h"
#include "worker/job/whole_snapshot.h"
#include "worker/step/sharded.h"

namespace muster {

Replica::Replica(const WorkerSetup& setup, const Workload& workload, JobFiles& job_files,
                 int64_t seat)
    : setup_(setup),
      workload_(workload),
      job_files_(job_files),
      seat_(seat),
      checkpointer_(setup, workload, job_files, seat) {
  *generation_.mutable_spec() = workload.spec;
  if (!workload.spec.strategy().has_sharded()) return;
  shards_.emplace(&workload.layout, &setup.backend, [&setup](const ShardStore::Holdings& holdings) {
    setup.mailbox.Announce([&](auto& report) { *report.mutable_holdings() = holdings; });
  });
}

void Replica::Adopt(std::shared_ptr<TrainingState> state) {
  state_ = std::move(state);
  setup_.mailbox.PostCounters(state_->counters());
}

absl::Status Replica::Restore() {
  auto state = std::make_shared<TrainingState>(&workload_.layout, setup_.backend.devices()[0],
                                               shards_.has_value());
  const auto notice = [&](const std::string& text) {
    setup_.mailbox.PostNotice(state->counters().step(), text);
  };
  MUSTER_ASSIGN_OR_RETURN(const auto found, job_files_.FindStart(notice));
  MUSTER_ASSIGN_OR_RETURN(TensorSource source, RestoreState(workload_, found, *state, notice));
  AnnounceInitialWeights(source.initial_crc32c, setup_.mailbox);
  // First, since the coordinator would take counters without shards for the remains of a loss.
  if (shards_) shards_->StartFrom(std::move(source));
  Adopt(std::move(state));
  return absl::OkStatus();
}

bool Replica::SaveBeforeExit() {
  const int64_t step = state_->counters().step();
  if (shards_) return checkpointer_.SaveBeforeExit(step, nullptr, generation_);
  const Snapshot snapshot = state_->View();
  return checkpointer_.SaveBeforeExit(step, &snapshot, generation_);
}

absl::StatusOr<std::string> Replica::Train(const stored::v1::Generation& generation) {
  DiscardInBackground(group_);
  generation_ = generation;
  GroupPlan plan = EnterGeneration(generation, seat_, setup_.mailbox);
  MUSTER_RETURN_IF_ERROR(setup_.rendezvous(workload_.job_uid, generation, plan));
  if (setup_.fault_hook) setup_.fault_hook(Phase::kConnect, generation.step());
  MUSTER_ASSIGN_OR_RETURN(group_, setup_.backend.Connect(plan));
  order_link_ = setup_.OrderLinkFor(workload_.job_uid, generation, plan.abort);
  absl::StatusOr<std::string> result = RunGroup(plan);
  order_link_.reset();
  if (!result.ok()) DiscardInBackground(group_);
  return result;
}

absl::StatusOr<std::string> Replica::RunGroup(const GroupPlan& plan) {
  if (shards_) shards_->Begin(generation_);
  const States states = SpreadState();
  if (generation_.has_donor()) MUSTER_RETURN_IF_ERROR(CatchUp(plan, states));
  if (shards_ && generation_.sharers() > 0) {
    const Placement placement =
        PlaceShards(std::span(plan.device_counts).first(generation_.sharers()),
                    workload_.spec.strategy().sharded().redundancy() > 0);
    MUSTER_RETURN_IF_ERROR(shards_->Reshard(generation_.number(), placement,
                                            [&](Work work) { return OnDevices(states, work); }));
  }

  ChooseCut(group_->device(0).size());
  const GenerationContext shared{generation_, setup_.site.name, plan.abort, setup_.mailbox,
                                 checkpointer_};
  const stored::v1::Counters start = state_->counters();
  std::string folder;
  MUSTER_RETURN_IF_ERROR(OnDevices(states, [&](const DeviceContext& device) -> absl::Status {
    if (generation_.errand()) return SaveIfAsked(device);
    MUSTER_ASSIGN_OR_RETURN(const bool finished, RunSteps(device, shared, start));
    if (!finished) return absl::OkStatus();
    return WithWholeSnapshot(device, [&](const Snapshot& snapshot) {
      return plan.abort.stop_requested()
                 ? absl::OkStatus()
                 : checkpointer_.Finish(snapshot, snapshot, generation_, folder);
    });
  }));
  return folder;
}

void Replica::ChooseCut(int devices) {
  cut_ =
      ChooseBatchCut(workload_.model, setup_.backend.devices()[0], generation_, state_->counters());
  if (cut_.virtual_devices == 0 || devices <= cut_.virtual_devices) return;
  const std::string& reason = workload_.model.needs_whole_batch;
  setup_.mailbox.PostNotice(
      generation_.step(),
      absl::StrCat("only ", cut_.virtual_devices, " of ", devices, " devices get rows, since ",
                   reason.empty()
                       ? "the model's result depends on how a batch is cut; a job that "
                         "is to grow needs a higher virtual_devices"
                       : reason + "; with a higher virtual_devices, each part of a batch "
                                  "is computed apart, as under DDP"));
}

Replica::States Replica::SpreadState() const {
  const bool empty = !has_state();
  States states;
  for (const at::Device device : setup_.backend.devices()) {
    if (states.empty() && !empty) {
      states.push_back(state_);
    } else if (!states.empty() && setup_.backend.shares_memory()) {
      states.push_back(states.front());
    } else {
      states.push_back(
          std::make_shared<TrainingState>(&workload_.layout, device, shards_.has_value()));
      if (!empty) states.back()->CopyFrom(*state_);
    }
  }
  return states;
}

absl::Status Replica::OnDevices(const States& states, Work work) {
  const std::function<void()> show_activity = [&] { setup_.mailbox.PostActivity(); };
  const auto run = [&](int index) {
    setup_.backend.EnterDevice(index);
    const at::AutoDispatchBelowADInplaceOrView no_autograd;
    PhaseClock clock;
    return work({workload_, setup_.backend, index, group_->device(index), *states[index],
                 shards_ ? &shards_->on(index) : nullptr, setup_.fault_hook, show_activity,
                 order_link_.get(), clock, cut_});
  };
  std::vector<absl::Status> outcomes(states.size());
  {
    std::vector<std::jthread> threads;
    threads.reserve(states.size());
    for (int index = 0; index < std::ssize(states); ++index) {
      threads.emplace_back([&, index] {
        outcomes[index] = CatchErrors([&] { return run(index); });
        if (!outcomes[index].ok()) group_->device(index).Leave();
      });
    }
  }
  // The cause, rather than the errors of the devices that it took down.
  return *std::ranges::max_element(outcomes, {}, [](const absl::Status& status) {
    return std::tuple(!status.ok(), !absl::IsCancelled(status),
                      absl::IsFailedPrecondition(status) || absl::IsOutOfRange(status));
  });
}

absl::Status Replica::ReceiveState(const GroupPlan& plan, const States& states) {
  Held held = Held::kNothing;
  if (has_state() && generation_.donor() != plan.worker) {
    held = generation_.members(plan.worker).behind() ? Held::kFrozenTensors : Held::kAllTensors;
  }
  std::vector<at::Tensor> scratch;
  for (const at::Device device : setup_.backend.devices()) {
    const bool shared = !scratch.empty() && setup_.backend.shares_memory();
    scratch.push_back(shared ? scratch.front() : AllocateScratch(*states[0], held, device));
  }
  // Should the donor be lost meanwhile, the old state may be the newest that is left. It waits on
  // the host, so that a GPU never holds two.
  std::optional<TrainingState> old;
  if (held == Held::kFrozenTensors && (shards_ || workload_.room_for_state_copy)) {
    old.emplace(&workload_.layout, at::kCPU, shards_.has_value(), state_.get());
    old->CopyFrom(*state_);
  }
  const absl::Status received = OnDevices(states, [&](const DeviceContext& device) {
    return Heal(device, plan.FirstRankOf(generation_.donor()), generation_.step(), held,
                scratch[device.index]);
  });
  if (received.ok() || held != Held::kFrozenTensors) return received;
  if (old) {
    state_->CopyFrom(*old);
  } else {
    state_.reset();
    setup_.mailbox.Announce([](auto& report) { report.clear_counters(); });
  }
  return received;
}

absl::Status Replica::CatchUp(const GroupPlan& plan, const States& states) {
  const bool one_behind = has_state() && state_->counters().step() + 1 == generation_.step();
  MUSTER_RETURN_IF_ERROR(ReceiveState(plan, states));
  if (shards_ && one_behind) {
    const absl::Status updated = OnDevices(states, [&](const DeviceContext& device) {
      UpdateShards(device, states[0]->last_change());
      return absl::OkStatus();
    });
    // Nothing can tell which step such shards are at.
    ABSL_CHECK_OK(updated);
  }
  Adopt(states[0]);
  return absl::OkStatus();
}

absl::Status Replica::SaveIfAsked(const DeviceContext& device) {
  return WithWholeSnapshot(device, [&](const Snapshot& snapshot) {
    return checkpointer_.Save(snapshot, generation_, {});
  });
}

}  // namespace muster
