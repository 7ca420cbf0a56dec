#include "common/base/status.h"
#include "worker/averaging/row_counts.h"
#include "worker/job/own_pieces.h"
#include "worker/job/round_trainer.h"
#include "worker/job/whole_snapshot.h"

namespace muster {
namespace {

// Runs an averaging job's rounds on one device of a group. Its state has the slots of the device's
// shard, and a copy of the rest, which it keeps the worker's state up with.
class GroupTrainer final : public RoundTrainer {
 public:
  using RoundTrainer::RoundTrainer;

  absl::Status WithWholeSnapshot(UseSnapshot use) override {
    return muster::WithWholeSnapshot(device(), use);
  }

  absl::StatusOr<at::Tensor> ResultWeights() override {
    MUSTER_ASSIGN_OR_RETURN(device().shards->own().result, RoundTrainer::ResultWeights());
    return at::Tensor();
  }

  std::optional<StatePart> OwnPart() override { return PartOfDevice(device(), counters()); }
  void BeforeNextUpdate(const std::function<void()>& wait) override { before_update_ = wait; }

  // A round asks for the flags after its local steps, which leave the state as it is.
  absl::StatusOr<StopSaveFlags> Advance(Flags flags) override {
    return RoundTrainer::Advance([&](int64_t step) {
      if (const auto wait = std::exchange(before_update_, nullptr)) wait();
      return flags(step);
    });
  }

 private:
  const DeviceContext& device() const { return context().group->device(); }

  void OnChange() override {
    if (device().keeps_state()) device().state.CopyFrom(state());
  }

  std::function<void()> before_update_;
};

}  // namespace

absl::Status RunGroupTrainer(const GenerationContext& shared, const DeviceContext& device,
                             absl::FunctionRef<absl::Status(Trainer&)> loop) {
  Shard& own = device.shards->own();
  own.result.reset();
  TrainingState state(&device.state.layout(), device.device(), /*slots=*/0, &device.state);
  state.CopyFrom(device.state);
  state.UseSlots(own.slots);
  state.partitions = own.partitions;
  PartitionGroup group(&device);
  const RoundContext context = MakeRoundContext(shared, nullptr, &group);
  stored::v1::Counters counters = state.counters();
  MUSTER_RETURN_IF_ERROR(ExchangeRowCounts(context, counters));
  state.set_counters(counters);
  GroupTrainer trainer(shared, context, state);
  trainer.set_counters(counters);
  return loop(trainer);
}

}  // namespace muster
