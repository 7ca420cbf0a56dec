#include "worker/loop/replica.h"

#include <algorithm>
#include <thread>

#include <ATen/core/LegacyTypeDispatch.h>
#include <absl/log/absl_check.h>

#include "common/files.h"
#include "common/output_layout.h"
#include "common/status.h"
#include "worker/checkpoint/restore.h"
#include "worker/checkpoint/save.h"
#include "worker/device/catch_errors.h"
#include "worker/loop/heal.h"
#include "worker/loop/whole_snapshot.h"
#include "worker/state/finite.h"
#include "worker/strategy/sharded.h"

namespace muster {

Replica::Replica(const WorkerSetup& setup, const Workload& workload, int64_t seat)
    : setup_(setup),
      workload_(workload),
      seat_(seat),
      checkpointer_(workload, seat, setup.mailbox, setup.fault_hook) {
  *generation_.mutable_spec() = workload.spec;
  if (!workload.spec.strategy().has_sharded()) return;
  shards_.emplace(&workload.layout, &setup.backend, [&setup](const ShardStore::Holdings& holdings) {
    setup.mailbox.Announce([&](auto& report) { *report.mutable_holdings() = holdings; });
  });
}

Replica::~Replica() { DiscardGroup(); }

// Closing connections takes a while, which a recovery should not wait for.
void Replica::DiscardGroup() {
  if (group_ != nullptr) std::thread([group = std::move(group_)] {}).detach();
}

void Replica::Adopt(std::shared_ptr<TrainingState> state) {
  state_ = std::move(state);
  setup_.mailbox.PostCounters(state_->counters());
}

absl::Status Replica::Restore() {
  auto state = std::make_shared<TrainingState>(&workload_.layout, setup_.backend.devices()[0],
                                               shards_.has_value());
  MUSTER_ASSIGN_OR_RETURN(TensorSource source,
                          RestoreState(workload_, *state, [&](const std::string& text) {
                            setup_.mailbox.PostNotice(state->counters().step(), text);
                          }));
  // First, since the coordinator would take counters without shards for the remains of a loss.
  if (shards_) shards_->StartFrom(std::move(source));
  Adopt(std::move(state));
  return absl::OkStatus();
}

GroupPlan Replica::PlanGroup() const {
  GroupPlan plan;
  for (const auto& member : generation_.members()) {
    if (member.seat() == seat_) plan.worker = plan.workers();
    plan.device_counts.push_back(member.devices());
  }
  return plan;
}

absl::StatusOr<std::string> Replica::Train(const stored::v1::Generation& generation) {
  DiscardGroup();
  generation_ = generation;
  GroupPlan plan = PlanGroup();
  plan.abort = setup_.mailbox.BeginGeneration(generation.number(), plan.worker == 0);
  MUSTER_RETURN_IF_ERROR(setup_.rendezvous(workload_.job_uid, generation.number(), plan));
  if (setup_.fault_hook) setup_.fault_hook(Phase::kConnect, generation.step());
  MUSTER_ASSIGN_OR_RETURN(group_, setup_.backend.Connect(plan));
  absl::StatusOr<std::string> result = RunGroup(plan);
  if (!result.ok()) DiscardGroup();
  return result;
}

absl::StatusOr<std::string> Replica::RunGroup(const GroupPlan& plan) {
  if (shards_) shards_->Begin(generation_);
  // A state that is being received is not whole, so it takes the old one's place only afterwards.
  const States states = SpreadState(generation_.has_donor() && generation_.donor() != plan.worker);
  if (generation_.has_donor()) MUSTER_RETURN_IF_ERROR(CatchUp(plan, states));
  if (shards_ && generation_.sharers() > 0) {
    const Placement placement =
        PlaceShards(std::span(plan.device_counts).first(generation_.sharers()),
                    workload_.spec.strategy().sharded().redundancy() > 0);
    MUSTER_RETURN_IF_ERROR(shards_->Reshard(generation_.number(), placement,
                                            [&](Work work) { return OnDevices(states, work); }));
  }

  const GenerationContext shared{generation_, setup_.name, plan.abort, setup_.mailbox,
                                 checkpointer_};
  const stored::v1::Counters start = state_->counters();
  std::string folder;
  MUSTER_RETURN_IF_ERROR(OnDevices(states, [&](const DeviceContext& device) -> absl::Status {
    if (generation_.errand()) return SaveIfAsked(device);
    MUSTER_ASSIGN_OR_RETURN(const bool finished, RunSteps(device, shared, start));
    if (!finished) return absl::OkStatus();
    return WithWholeSnapshot(device, [&](const Snapshot& snapshot) {
      return plan.abort.stop_requested() ? absl::OkStatus() : Finish(snapshot, folder);
    });
  }));
  return folder;
}

Replica::States Replica::SpreadState(bool empty) const {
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
    return work({workload_, setup_.backend, index, group_->device(index), *states[index],
                 shards_ ? &shards_->on(index) : nullptr, setup_.fault_hook, show_activity});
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
    return std::tuple(!status.ok(), !absl::IsCancelled(status), absl::IsFailedPrecondition(status));
  });
}

absl::Status Replica::CatchUp(const GroupPlan& plan, const States& states) {
  const bool one_behind = has_state() && state_->counters().step() + 1 == generation_.step();
  MUSTER_RETURN_IF_ERROR(OnDevices(states, [&](const DeviceContext& device) {
    return Heal(device, plan.FirstRankOf(generation_.donor()), generation_.step());
  }));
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
    if (!checkpointer_.Owes(setup_.mailbox.checkpoint_request())) return absl::OkStatus();
    return checkpointer_.Write(snapshot, generation_);
  });
}

absl::Status Replica::Finish(const Snapshot& snapshot, std::string& folder) {
  if (setup_.fault_hook) setup_.fault_hook(Phase::kResult, snapshot.counters.step());
  if (const absl::Status finite = CheckFinite(snapshot.model); !finite.ok()) {
    return Refused("training diverged: ", finite.message(),
                   "; lower optimizer.learning_rate, or set data.standardize");
  }
  // The model comes first: if the disk has room for only one, it is the one that matters.
  folder = layout::ResultFolder(workload_.job_uid, generation_.number());
  const absl::Status saved =
      SaveResult(workload_, snapshot, JoinPath(workload_.spec.output(), folder));
  if (!saved.ok()) return Refused("cannot save the model: ", saved.message());
  setup_.mailbox.PostActivity();
  return checkpointer_.Write(snapshot, generation_);
}

}  // namespace muster
