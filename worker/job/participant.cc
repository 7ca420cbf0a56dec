#include "worker/job/participant.h"

#include <set>
#include <thread>

#include <ATen/core/LegacyTypeDispatch.h>
#include <absl/cleanup/cleanup.h>
#include <absl/log/absl_log.h>

#include "common/base/text.h"
#include "common/spec/job_spec.h"
#include "common/spec/strategy_kind.h"
#include "worker/base/catch_errors.h"
#include "worker/comm/gloo/cpu_group.h"
#include "worker/comm/gloo/direct_transport.h"
#include "worker/job/data_patience.h"
#include "worker/job/restore.h"
#include "worker/job/save.h"
#include "worker/job/training_loop.h"

namespace muster {

Participant::Participant(const WorkerSetup& setup, Workload& workload, JobFiles& files,
                         int64_t seat)
    : setup_(setup),
      workload_(workload),
      files_(files),
      seat_(seat),
      checkpointer_(setup, workload, files, seat) {
  *generation_.mutable_spec() = workload.spec;
  if (!Shards(workload.spec)) return;
  shards_.emplace(&workload.layout, &setup.backend, [&setup](const ShardStore::Holdings& holdings) {
    setup.mailbox.Announce([&](auto& report) { *report.mutable_holdings() = holdings; });
  });
}

std::unique_ptr<TrainingState> Participant::NewState(at::Device device,
                                                     const TrainingState* frozen_from) const {
  const FlatLayout& layout = workload_.layout;
  return std::make_unique<TrainingState>(&layout, device, shards_ ? 0 : layout.slots(),
                                         frozen_from);
}

absl::Status Participant::Restore() {
  frozen_.reset();
  std::unique_ptr<TrainingState> state = NewState(setup_.backend.devices().front(), nullptr);
  const auto notice = [&](const std::string& text) {
    setup_.mailbox.PostNotice(state->counters().step(), text);
  };
  MUSTER_ASSIGN_OR_RETURN(const auto found, files_.FindStart(notice));
  MUSTER_ASSIGN_OR_RETURN(TensorSource source, RestoreState(workload_, found, *state, notice));
  // The coordinator notices by this if a job that starts again gets other weights than before.
  if (const std::optional<uint32_t> crc32c = source.initial_crc32c) {
    setup_.mailbox.Announce(
        [&](auto& report) { report.mutable_checksums()->set_initial_weights(*crc32c); });
  }
  // First, since the coordinator would take counters without shards for the remains of a loss.
  if (shards_) shards_->StartFrom(std::move(source), std::exchange(state->partitions, {}));
  state_ = std::move(state);
  has_state_ = true;
  Report();
  return absl::OkStatus();
}

// Any checkpoint of the job has the frozen weights that it started with. Check other sources with
// IsOfThisJob.
absl::StatusOr<TensorSource> Participant::ReadStart(TrainingState& state) const {
  const auto ignore = [](const std::string& /*text*/) {};
  MUSTER_ASSIGN_OR_RETURN(const auto found, files_.FindStart(ignore));
  return RestoreState(workload_, found, state, ignore);
}

bool Participant::IsOfThisJob(const std::optional<uint32_t>& initial_crc32c) const {
  return !initial_crc32c ||
         (generation_.has_initial_weights() && *initial_crc32c == generation_.initial_weights());
}

void Participant::ReadFrozenAhead() {
  const bool whole_on_each = workload_.layout.frozen().size() == 0;
  if (!whole_on_each || !StoresFrozenApart(workload_) || FilesGoThroughCoordinator(workload_.spec))
    return;
  const absl::Status read = CatchErrors([&]() -> absl::Status {
    auto state = std::make_unique<TrainingState>(&workload_.layout,
                                                 setup_.backend.devices().front(), /*slots=*/0);
    MUSTER_ASSIGN_OR_RETURN(const TensorSource source, ReadStart(*state));
    frozen_ = std::move(state);
    frozen_crc32c_ = source.initial_crc32c;
    return absl::OkStatus();
  });
  if (!read.ok()) ABSL_LOG(INFO) << "a peer will send the frozen weights: " << read.message();
}

// The partitions come first, since the coordinator may act on the counters at once.
void Participant::Report() const {
  if (!has_state_) return;
  // A site's state goes nowhere, so nobody need wait for it.
  if (Averages(workload_.spec) && !workload_.spec.data().has_private_()) {
    std::set<int> held = shards_ ? shards_->partitions() : std::set<int>();
    for (const PartitionStates& states :
         {state_->partitions, state_->pending.value_or(PartitionStates())}) {
      for (const int partition : states | std::views::keys) held.insert(partition);
    }
    setup_.mailbox.Announce(
        [&](auto& report) { report.mutable_partitions()->Assign(held.begin(), held.end()); });
  }
  setup_.mailbox.PostCounters(state_->counters());
}

bool Participant::OwesAnswer() const {
  return has_state_ && !shards_ && !Averages(workload_.spec) && checkpointer_.IsAsked();
}

// Under averaging, the other workers' partitions then start afresh, as after those workers' loss.
bool Participant::SaveBeforeExit() {
  const Snapshot snapshot = state_->View(state_->partitions);
  return checkpointer_.SaveBeforeExit(snapshot.counters.step(), shards_ ? nullptr : &snapshot,
                                      generation_);
}

absl::StatusOr<std::string> Participant::Train(const stored::v1::Generation& generation) {
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  const absl::Cleanup settle = [this] {
    if (!has_state_) state_.reset();
    Report();
  };
  Disconnect();
  generation_ = generation;
  const Topology topology(&generation_, seat_);
  const std::stop_token abort =
      setup_.mailbox.BeginGeneration(generation.number(), topology.worker() == 0);
  MUSTER_RETURN_IF_ERROR(Connect(
      topology,
      {.device_counts = topology.device_counts(), .worker = topology.worker(), .abort = abort}));
  std::string result;
  const absl::Status status = RunGeneration(topology, abort, result);
  if (status.ok()) return result;
  Disconnect();
  return status;
}

absl::Status Participant::Connect(const Topology& topology, GroupPlan plan) {
  const bool relays = workload_.spec.transport() == v1::RELAY && plan.workers() > 1;
  if (!relays) MUSTER_RETURN_IF_ERROR(setup_.rendezvous(workload_.job_uid, generation_, plan));
  if (setup_.fault_hook) setup_.fault_hook(Phase::kConnect, generation_.step());
  if (relays) {
    transport_ = setup_.connect_relay(workload_.job_uid, generation_.number(), plan);
  } else if (Averages(workload_.spec) && shards_) {
    // As between workers that average, what crosses from group to group goes through their hosts.
    MUSTER_ASSIGN_OR_RETURN(group_, ConnectCpuGroup(plan));
  } else if (Averages(workload_.spec)) {
    const auto show_activity = [&mailbox = setup_.mailbox] { mailbox.PostActivity(); };
    MUSTER_ASSIGN_OR_RETURN(transport_, ConnectDirectTransport(plan, show_activity));
  } else {
    MUSTER_ASSIGN_OR_RETURN(group_, setup_.backend.Connect(plan));
  }
  const bool needs_own = Averages(workload_.spec) || topology.group_workers().size() > 1;
  if (!HasGroups(workload_.spec) || generation_.errand() || !needs_own) return absl::OkStatus();
  return ConnectOwnGroup(topology, std::move(plan));
}

absl::Status Participant::ConnectOwnGroup(const Topology& topology, GroupPlan plan) {
  const Range workers = topology.group_workers()[topology.group()];
  const std::string name = absl::StrCat("group ", topology.group(), "/");
  plan.device_counts = {plan.device_counts.begin() + workers.begin,
                        plan.device_counts.begin() + workers.end};
  plan.worker -= static_cast<int>(workers.begin);
  plan.store = WithPrefix(plan.store, name);
  // Two sets of links must never seal with the same keys.
  if (!plan.secret.empty()) plan.secret += name;
  plan.is_second = !Averages(workload_.spec);
  MUSTER_ASSIGN_OR_RETURN(own_group_, setup_.backend.Connect(plan));
  return absl::OkStatus();
}

// Frozen weights have no copies, so those of a lost shard come from where the job would restart.
// The trained state cannot be saved without them, so failing would lose it.
absl::Status Participant::BeginShards(const Topology& topology, const std::stop_token& abort) {
  constexpr absl::Duration kRetryPause = absl::Milliseconds(500);
  const Placement held = topology.HeldShards();
  shards_->Begin(generation_.cut(), held);
  if (topology.worker() != 0 || workload_.layout.frozen().size() == 0 || HasAllFrozen(held))
    return absl::OkStatus();
  Mailbox& mailbox = setup_.mailbox;
  for (absl::Status noticed;;) {
    const absl::Status status = CatchErrors([&] { return OpenFrozenWeights(); });
    if (status.ok()) return status;
    const std::string trouble = absl::StrCat(
        "waiting to read the frozen weights of a lost worker again: ", Printable(status.message()));
    if (std::exchange(noticed, status) != status) mailbox.PostNotice(generation_.step(), trouble);
    mailbox.PostActivity();
    const auto gives_up = [&](const auto& /*assignment*/) {
      return abort.stop_requested() || mailbox.must_save_alone();
    };
    if (gives_up(mailbox.AwaitAssignment(gives_up, kRetryPause)))
      return absl::AbortedError(trouble);
  }
}

absl::Status Participant::OpenFrozenWeights() {
  MUSTER_ASSIGN_OR_RETURN(TensorSource source, ReadStart(*NewState(at::kCPU, nullptr)));
  if (!IsOfThisJob(source.initial_crc32c)) {
    return Refused(SourceOfWeights(workload_.spec),
                   ": has other weights than when the job started");
  }
  // Any checkpoints of the job's own have been passed over, perhaps for their frozen files.
  if (source.initial_crc32c) checkpointer_.WriteFrozenFilesAgain();
  shards_->ReadFrozenFrom(std::move(source));
  return absl::OkStatus();
}

// Closing connections takes a while, which a recovery should not wait for.
void Participant::Disconnect() {
  if (group_ == nullptr && transport_ == nullptr) return;
  std::thread([group = std::move(group_), own = std::move(own_group_),
               transport = std::move(transport_)] {
  }).detach();
}

absl::Status Participant::RunGeneration(const Topology& topology, const std::stop_token& abort,
                                        std::string& result) {
  if (!IsOfThisJob(frozen_crc32c_)) frozen_.reset();
  if (!has_state_) state_ = NewState(setup_.backend.devices().front(), frozen_.get());
  if (shards_) MUSTER_RETURN_IF_ERROR(BeginShards(topology, abort));
  const auto order_link = setup_.OrderLinkFor(workload_.job_uid, generation_, abort);
  const GenerationContext context{setup_, workload_, generation_,      topology,
                                  abort,  *state_,   order_link.get(), skipped_steps_};
  const std::unique_ptr<Strategy> strategy =
      group_ != nullptr
          ? MakeSynchronous(context, *group_, own_group_.get(), shards_ ? &*shards_ : nullptr)
          : MakeAveraged(context, *transport_);
  if (generation_.has_donor()) MUSTER_RETURN_IF_ERROR(CatchUp(topology, *strategy));
  MUSTER_RETURN_IF_ERROR(strategy->Place());
  Report();
  const DataPatience patience(&workload_.data, &setup_.mailbox, abort);
  return strategy->Run(
      [&](Trainer& trainer) { return RunTrainingLoop(context, checkpointer_, trainer, result); });
}

absl::Status Participant::CatchUp(const Topology& topology, Strategy& strategy) {
  HealPlan plan = topology.PlanHeal();
  plan.has_state = has_state_;
  plan.has_frozen = has_state_ || frozen_ != nullptr;
  const bool replaces = has_state_ && topology.member().behind();
  // Should the donor be lost meanwhile, the old state may be the newest that is left. It waits on
  // the host, so that a GPU never holds two, or in the room of an averaging job's local model.
  const bool averages = Averages(workload_.spec) && !shards_;
  std::unique_ptr<TrainingState> old;
  if (replaces && (shards_ || averages || workload_.room_for_state_copy)) {
    old = NewState(averages ? state_->weights().device() : at::kCPU, state_.get());
    old->CopyFrom(*state_);
  }
  const absl::Status healed = CatchErrors([&] { return strategy.CatchUp(plan); });
  if (healed.ok()) {
    has_state_ = true;
    frozen_.reset();
    Report();
  } else if (old != nullptr) {
    state_->CopyFrom(*old);
  } else if (replaces) {
    has_state_ = false;
    setup_.mailbox.Announce([](auto& report) { report.clear_counters(); });
  }
  return healed;
}

}  // namespace muster
