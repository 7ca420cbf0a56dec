#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "worker/kernels/update_rule.h"
#include "worker/state/flat_layout.h"
#include "worker/state/partition_state.h"
#include "worker/state/slot_id.h"
#include "worker/state/snapshot.h"

namespace muster {

// All that it takes to apply a step to a summed gradient.
struct Change {
  bool skipped = false;
  // Adam's t.
  int64_t update_number = 0;
  double learning_rate = 0;
  // The decay of Muon's matrices is the second. A parameter group's own replaces either.
  double weight_decay = 0;
  double matrix_decay = 0;
  // 0 does not clip.
  double clip_norm = 0;
  // The factor on the summed gradient: it makes a mean of it, and clips that.
  double scale = 0;
  // FedProx's pull towards UpdateBuffers::anchor.
  double proximal = 0;
};

std::vector<at::Tensor> AllocateSlots(int count, int64_t size, at::Device device);
// Undefined if `slots`, which are the first of a layout's, do not have that one.
at::Tensor SlotIn(std::span<const at::Tensor> slots, std::optional<int> slot);
// A partition's own slots end before the average, so its steps leave that alone.
kernels::UpdateBuffers BuffersOf(const FlatLayout& layout, std::span<const at::Tensor> slots);
// Returns a copy of the partition's `updates`, as files have it.
NamedTensor UpdatesOf(int partition, const PartitionState& state);

// All that a job has learnt, as one device holds it: the slots of the layout, the model's other
// tensors, the counters and the orders. It starts at zero.
class TrainingState {
 public:
  // Gives an entry's part of one slot, flat.
  using Loader = std::function<absl::StatusOr<at::Tensor>(SlotId, const FlatLayout::Entry&)>;

  // It holds the first `slots` of the layout's: none if they are in shards, and then none of
  // the frozen weights that are. Given `frozen_from`,
  // it shares that state's frozen tensors, on whatever device they are.
  TrainingState(const FlatLayout* layout, at::Device device, int slots,
                const TrainingState* frozen_from = nullptr);

  // Its tensors are views: writing to them changes this state. Slots that are in shards are in the
  // snapshot only if there is a `loader`, and no partition is.
  Snapshot View(const Loader& loader = {}) const;
  // Returns such a view that also has the states of `partitions`, each of which ends with a copy of
  // its `updates`. Their slots that are on no device are in shards.
  Snapshot View(const PartitionStates& partitions, const Loader& loader = {}) const;
  // Returns the entry's part of a slot that is in shards, as a snapshot has it.
  NamedTensor InShards(SlotId id, const FlatLayout::Entry& entry, const Loader& loader) const;
  // Takes one shard's slots for its own, so that the rounds of averaging can run on that shard.
  void UseSlots(std::vector<at::Tensor> slots) { slots_ = std::move(slots); }

  const FlatLayout& layout() const { return *layout_; }
  // All of the graph's tensors but its constants.
  const TensorsByName& tensors() const { return tensors_; }
  std::span<const at::Tensor> slots() const { return slots_; }
  // Under averaging, this is the anchor.
  const at::Tensor& weights() const { return slots_.front(); }
  // Undefined if the job has none.
  at::Tensor outer_momentum() const { return SlotIn(slots_, layout_->outer_momentum_slot()); }
  kernels::UpdateBuffers Buffers() const { return BuffersOf(*layout_, slots_); }

  // Under averaging only a warm-up fills the shared moments. Until then they are neither saved nor
  // sent.
  bool IsInUse(int slot, const stored::v1::Counters& counters) const {
    const bool is_moment = slot > 0 && slot < layout_->step_slots();
    return !is_moment || !counters.has_rounds() || counters.rounds().warmup_updates() > 0;
  }

  const stored::v1::Counters& counters() const { return counters_; }
  void set_counters(const stored::v1::Counters& counters) { counters_ = counters; }
  // Null unless the ordering balances gradients.
  const std::shared_ptr<const stored::v1::Balance>& balance() const { return balance_; }
  void set_balance(std::shared_ptr<const stored::v1::Balance> balance) {
    balance_ = std::move(balance);
  }
  void set_balance(stored::v1::Balance balance) {
    balance_ = std::make_shared<const stored::v1::Balance>(std::move(balance));
  }
  // The change that was made by the step which the counters are at.
  const Change& last_change() const { return last_change_; }
  void set_last_change(const Change& change) { last_change_ = change; }
  // Copies all that this state holds, but for the partitions.
  void CopyFrom(const TrainingState& other);

  // Under averaging, the states of the partitions that this worker runs.
  PartitionStates partitions;
  // What they become after the round that is being merged. If that fails here but ends on another
  // worker, this one takes the rest of the state from it and loses nothing.
  std::optional<PartitionStates> pending;

 private:
  const FlatLayout* layout_;
  std::vector<at::Tensor> slots_;
  TensorsByName tensors_;
  stored::v1::Counters counters_;
  std::shared_ptr<const stored::v1::Balance> balance_;
  Change last_change_;
};

}  // namespace muster
