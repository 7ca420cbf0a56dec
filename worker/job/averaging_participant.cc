#include "worker/job/averaging_participant.h"

#include <atomic>
#include <ranges>
#include <set>

#include <ATen/core/LegacyTypeDispatch.h>
#include <absl/cleanup/cleanup.h>
#include <absl/log/absl_log.h>

#include "common/base/status.h"
#include "worker/averaging/handover.h"
#include "worker/averaging/row_counts.h"
#include "worker/averaging/rules/rules.h"
#include "worker/comm/gloo/direct_transport.h"
#include "worker/job/faulty_rows.h"
#include "worker/job/restore.h"
#include "worker/job/round_loop.h"

namespace muster {
namespace {

class AveragingParticipant final : public Participant {
 public:
  AveragingParticipant(const WorkerSetup& setup, Workload& workload, JobFiles& job_files,
                       int64_t seat)
      : setup_(setup),
        workload_(workload),
        job_files_(job_files),
        seat_(seat),
        checkpointer_(setup, workload, job_files, seat) {}
  AveragingParticipant(const AveragingParticipant&) = delete;
  AveragingParticipant& operator=(const AveragingParticipant&) = delete;
  ~AveragingParticipant() override { DiscardInBackground(transport_); }

  bool has_state() const override { return state_ != nullptr; }

  absl::Status Restore() override {
    std::unique_ptr<AveragingState> state = NewState();
    const auto notice = [&](const std::string& text) {
      setup_.mailbox.PostNotice(state->shared.counters().step(), text);
    };
    MUSTER_ASSIGN_OR_RETURN(const auto found, job_files_.FindStart(notice));
    MUSTER_ASSIGN_OR_RETURN(const TensorSource source,
                            RestoreState(workload_, found, state->shared, notice));
    AnnounceInitialWeights(source.initial_crc32c, setup_.mailbox);
    if (found) MUSTER_RETURN_IF_ERROR(state->LoadRounds(found->folder));
    state_ = std::move(state);
    Report();
    return absl::OkStatus();
  }

  // The other workers' partitions then start afresh, as after those workers' loss.
  bool SaveBeforeExit() override {
    const Snapshot snapshot = state_->View(state_->local);
    return checkpointer_.SaveBeforeExit(snapshot.counters.step(), &snapshot, generation_);
  }

  absl::StatusOr<std::string> Train(const stored::v1::Generation& generation) override {
    const at::AutoDispatchBelowADInplaceOrView no_autograd;
    const absl::Cleanup report = [this] { Report(); };
    DiscardInBackground(transport_);
    generation_ = generation;
    const GroupPlan plan = EnterGeneration(generation, seat_, setup_.mailbox);
    MUSTER_ASSIGN_OR_RETURN(transport_, Connect(generation, plan));
    const auto order_link = setup_.OrderLinkFor(workload_.job_uid, generation, plan.abort);
    absl::StatusOr<std::string> result =
        RunGroup({workload_, setup_.backend, generation, plan.worker, *transport_, plan.abort,
                  setup_.fault_hook, ShowActivity(),
                  std::bind_front(&AveragingParticipant::NoteSkip, this), order_link.get()});
    if (!result.ok()) DiscardInBackground(transport_);
    return result;
  }

 private:
  bool at_site() const { return workload_.spec.data().has_private_(); }
  std::function<void()> ShowActivity() const {
    return [&mailbox = setup_.mailbox] { mailbox.PostActivity(); };
  }

  std::unique_ptr<AveragingState> NewState() const {
    return std::make_unique<AveragingState>(&workload_.layout, setup_.backend.devices().front(),
                                            RuleOf(workload_.spec.strategy()).has_momentum(),
                                            state_.get());
  }

  // The partitions come first, since the coordinator may act on the counters at once.
  void Report() const {
    if (state_ == nullptr) return;
    std::set<int> held;
    for (const LocalStates& states : {state_->local, state_->pending.value_or(LocalStates())}) {
      for (const int partition : states | std::views::keys) held.insert(partition);
    }
    // A site's state goes nowhere, so nobody need wait for it.
    if (at_site()) held.clear();
    setup_.mailbox.Announce(
        [&](auto& report) { report.mutable_partitions()->Assign(held.begin(), held.end()); });
    setup_.mailbox.PostCounters(state_->shared.counters());
  }

  absl::StatusOr<std::unique_ptr<Transport>> Connect(const stored::v1::Generation& generation,
                                                     GroupPlan plan) const {
    if (setup_.fault_hook) setup_.fault_hook(Phase::kConnect, generation.step());
    if (workload_.spec.transport() == v1::RELAY && plan.workers() > 1) {
      return setup_.connect_relay(workload_.job_uid, generation.number(), plan);
    }
    MUSTER_RETURN_IF_ERROR(setup_.rendezvous(workload_.job_uid, generation, plan));
    return ConnectDirectTransport(plan, ShowActivity());
  }

  absl::StatusOr<std::string> RunGroup(const RoundContext& context) {
    if (context.generation.has_donor()) MUSTER_RETURN_IF_ERROR(CatchUp(context));
    state_->pending.reset();
    MUSTER_RETURN_IF_ERROR(PlaceLocalStates(context, *state_));
    stored::v1::Counters counters = state_->shared.counters();
    MUSTER_RETURN_IF_ERROR(ExchangeRowCounts(context, counters));
    state_->shared.set_counters(counters);
    MUSTER_RETURN_IF_ERROR(workload_.UsePooledMoments(PooledMoments(counters)));
    Report();
    if (!context.generation.errand()) {
      return RunRounds(context, *state_, setup_.mailbox, checkpointer_);
    }
    // A worker that hands over only its partitions need not wait for all the others' to travel.
    if (context.generation.sharers() > 0) return "";
    MUSTER_RETURN_IF_ERROR(WithGatheredSnapshot(context, *state_, [&](const Snapshot& snapshot) {
      return checkpointer_.Save(snapshot, context.generation, {});
    }));
    return "";
  }

  // A state that is being received is not whole, so it takes the old one's place only afterwards.
  absl::Status CatchUp(const RoundContext& context) {
    if (!context.member().behind()) return CopySharedState(context, *state_);
    std::unique_ptr<AveragingState> received = NewState();
    MUSTER_RETURN_IF_ERROR(CopySharedState(context, *received));
    // The donor has ended a round, which it cannot have done before this worker's steps in it.
    if (state_ != nullptr && state_->pending) received->local = *std::move(state_->pending);
    state_ = std::move(received);
    return absl::OkStatus();
  }

  // On any device's thread.
  void NoteSkip(int partition, int64_t step, std::span<const int64_t> rows) {
    const std::string text =
        absl::StrCat("partition ", partition, " skipped step ", step,
                     ": the gradient was not finite on worker ", setup_.site.name);
    const std::string with_rows = text + ", in rows " + ListRows(workload_, rows);
    const bool posted = ++skips_ <= kMaxSkipsInHistory;
    if (posted) setup_.mailbox.PostNotice(step, at_site() ? text : with_rows);
    if (!posted || at_site()) ABSL_LOG(INFO) << with_rows;
  }

  const WorkerSetup& setup_;
  Workload& workload_;
  JobFiles& job_files_;
  int64_t seat_;
  // The latest that it has taken part in.
  stored::v1::Generation generation_;
  std::unique_ptr<AveragingState> state_;
  // Kept after a clean stop, since a peer may still be receiving its last message.
  std::unique_ptr<Transport> transport_;
  std::atomic<int64_t> skips_ = 0;
  Checkpointer checkpointer_;
};

}  // namespace

std::unique_ptr<Participant> MakeAveragingParticipant(const WorkerSetup& setup, Workload& workload,
                                                      JobFiles& job_files, int64_t seat) {
  return std::make_unique<AveragingParticipant>(setup, workload, job_files, seat);
}

}  // namespace muster
