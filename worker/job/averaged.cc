#include "common/base/status.h"
#include "worker/averaging/handover.h"
#include "worker/averaging/row_counts.h"
#include "worker/job/round_trainer.h"

namespace muster {
namespace {

// Runs an averaging job's rounds for a whole worker.
class WorkerRoundTrainer final : public RoundTrainer {
 public:
  using RoundTrainer::RoundTrainer;

  absl::Status WithWholeSnapshot(UseSnapshot use) override {
    MUSTER_ASSIGN_OR_RETURN(const PartitionStates all, GatherPartitionStates(context(), state()));
    return is_first_of_job() ? use(state().View(all)) : absl::OkStatus();
  }
};

// Each device is a group of its own, and the workers merge their partitions after every round.
class Averaged final : public Strategy {
 public:
  Averaged(const GenerationContext& shared, Transport& transport)
      : shared_(shared),
        state_(shared.state),
        context_(MakeRoundContext(shared, &transport, nullptr)) {}

  absl::Status CatchUp(const HealPlan& plan) override {
    MUSTER_RETURN_IF_ERROR(Heal(context_.channel(), plan, state_, AllocateScratch(state_, at::kCPU),
                                [&] { context_.Enter(Phase::kHeal, plan.step); }));
    // The donor has ended a round, which it cannot have done before this worker's steps in it.
    if (context_.member().behind()) {
      state_.partitions = std::exchange(state_.pending, std::nullopt).value_or(PartitionStates());
    }
    return absl::OkStatus();
  }

  absl::Status Place() override {
    state_.pending.reset();
    MUSTER_RETURN_IF_ERROR(PlacePartitionStates(context_, state_));
    stored::v1::Counters counters = state_.counters();
    MUSTER_RETURN_IF_ERROR(ExchangeRowCounts(context_, counters));
    state_.set_counters(counters);
    return shared_.workload.UsePooledMoments(PooledMoments(counters));
  }

  absl::Status Run(absl::FunctionRef<absl::Status(Trainer&)> loop) override {
    // A worker that hands over only its partitions need not wait for all the others' to travel.
    if (context_.generation.errand() && context_.generation.sharers() > 0) return absl::OkStatus();
    WorkerRoundTrainer trainer(shared_, context_, state_);
    return loop(trainer);
  }

 private:
  const GenerationContext& shared_;
  TrainingState& state_;
  RoundContext context_;
};

}  // namespace

std::unique_ptr<Strategy> MakeAveraged(const GenerationContext& context, Transport& transport) {
  return std::make_unique<Averaged>(context, transport);
}

}  // namespace muster
