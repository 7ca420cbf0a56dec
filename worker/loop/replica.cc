#include "worker/loop/replica.h"

#include <algorithm>
#include <thread>

#include <ATen/core/LegacyTypeDispatch.h>

#include "common/files.h"
#include "common/output_layout.h"
#include "common/status.h"
#include "worker/checkpoint/restore.h"
#include "worker/checkpoint/save.h"
#include "worker/device/catch_errors.h"
#include "worker/loop/heal.h"
#include "worker/loop/standing.h"
#include "worker/state/finite.h"

namespace muster {

Replica::Replica(const WorkerSetup& setup, const Workload& workload, int64_t seat)
    : setup_(setup),
      workload_(workload),
      seat_(seat),
      checkpointer_(workload, seat, setup.mailbox, setup.fault_hook) {
  *generation_.mutable_spec() = workload.spec;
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
  auto state = std::make_shared<TrainingState>(&workload_.layout, setup_.backend.devices()[0]);
  MUSTER_RETURN_IF_ERROR(RestoreState(workload_, *state, [&](const std::string& text) {
    setup_.mailbox.PostNotice(state->counters().step(), text);
  }));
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
  if (const absl::Status trained = RunDevices(plan); !trained.ok()) {
    DiscardGroup();
    return trained;
  }
  const bool finished =
      IsFinished(generation.spec(), state_->counters(), workload_.schedule.steps_per_epoch());
  if (plan.worker != 0 || !finished || plan.abort.stop_requested()) return "";
  return Finish();
}

absl::Status Replica::RunDevices(const GroupPlan& plan) {
  const Backend& backend = setup_.backend;
  // A state that is being received is not whole, so it takes the old one's place only afterwards.
  const bool receives = generation_.has_donor() && generation_.donor() != plan.worker;
  std::vector<std::shared_ptr<TrainingState>> states;
  for (const at::Device device : backend.devices()) {
    if (states.empty() && !receives) {
      states.push_back(state_);
    } else if (!states.empty() && backend.shares_memory()) {
      states.push_back(states.front());
    } else {
      states.push_back(std::make_shared<TrainingState>(&workload_.layout, device));
      if (!receives) states.back()->CopyFrom(*state_);
    }
  }

  const GenerationContext shared{generation_, setup_.name, plan.abort, setup_.mailbox,
                                 checkpointer_};
  const auto run_device = [&, start = states.front()->counters()](int index) -> absl::Status {
    backend.EnterDevice(index);
    const at::AutoDispatchBelowADInplaceOrView no_autograd;
    const DeviceContext device{workload_,      backend,          index, group_->device(index),
                               *states[index], setup_.fault_hook};
    if (!generation_.has_donor()) return RunSteps(device, shared, start);
    MUSTER_ASSIGN_OR_RETURN(
        const stored::v1::Counters healed,
        Heal(device, plan.FirstRankOf(generation_.donor()), generation_.step()));
    if (index == 0) {
      device.state.set_counters(healed);
      Adopt(states[0]);
    }
    return RunSteps(device, shared, healed);
  };

  std::vector<absl::Status> outcomes(states.size());
  {
    std::vector<std::jthread> threads;
    threads.reserve(states.size());
    for (int index = 0; index < std::ssize(states); ++index) {
      threads.emplace_back([&, index] {
        outcomes[index] = CatchErrors([&] { return run_device(index); });
        if (!outcomes[index].ok()) group_->device(index).Leave();
      });
    }
  }
  // The cause, rather than the errors of the devices that it took down.
  return *std::ranges::max_element(outcomes, {}, [](const absl::Status& status) {
    return std::tuple(!status.ok(), !absl::IsCancelled(status), absl::IsFailedPrecondition(status));
  });
}

absl::StatusOr<std::string> Replica::Finish() {
  if (setup_.fault_hook) setup_.fault_hook(Phase::kResult, state_->counters().step());
  if (const absl::Status finite = CheckFinite(state_->View().model); !finite.ok()) {
    return Refused("training diverged: ", finite.message(),
                   "; lower optimizer.learning_rate, or set data.standardize");
  }
  // The model comes first: if the disk has room for only one, it is the one that matters.
  std::string folder = layout::ResultFolder(workload_.job_uid, generation_.number());
  const absl::Status saved =
      SaveResult(workload_, state_->View(), JoinPath(workload_.spec.output(), folder));
  if (!saved.ok()) return Refused("cannot save the model: ", saved.message());
  setup_.mailbox.PostActivity();
  Checkpoint();
  return folder;
}

}  // namespace muster
