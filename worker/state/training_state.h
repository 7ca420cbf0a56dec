#pragma once

#include <functional>
#include <span>
#include <vector>

#include "worker/kernels/update_rule.h"
#include "worker/state/flat_layout.h"
#include "worker/state/snapshot.h"

namespace muster {

// All that it takes to apply a step to a summed gradient.
struct Change {
  bool skipped = false;
  // Adam's t.
  int64_t update_number = 0;
  double learning_rate = 0;
  // The factor on the summed gradient: it makes a mean of it, and clips that.
  double scale = 0;
  // The pull towards the anchor of the buffers.
  double proximal = 0;
};

// Zeros, for the parameters and for each moment.
std::vector<at::Tensor> AllocateBuffers(const FlatLayout& layout, int64_t size, at::Device device);
kernels::UpdateBuffers BuffersOf(std::span<const at::Tensor> buffers);

// A model's tensors and the optimizer's moments on one device, starting at zero.
class TrainingState {
 public:
  // Gives an entry's part of one flat buffer, flat.
  using Loader = std::function<absl::StatusOr<at::Tensor>(int buffer, const FlatLayout::Entry&)>;

  // If `sharded`, it leaves out the trained parameters and their moments.
  // Given `frozen_from`, it shares that state's frozen tensors, on whatever device they are.
  TrainingState(const FlatLayout* layout, at::Device device, bool sharded = false,
                const TrainingState* frozen_from = nullptr);

  // Its tensors are views: writing to them changes this state. Those that it leaves out are in the
  // snapshot only if there is a `loader`.
  Snapshot View(const Loader& loader = {}) const;
  // All of the graph's but its constants.
  const TensorsByName& tensors() const { return tensors_; }
  // The trained parameters, and then each moment.
  std::span<const at::Tensor> flat() const { return flat_; }
  // Under averaging only a warm-up makes any, so a snapshot leaves out what would be zeros.
  bool has_moments() const {
    return !counters_.has_rounds() || counters_.rounds().warmup_updates() > 0;
  }
  kernels::UpdateBuffers Buffers() const { return BuffersOf(flat_); }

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
  // That of the step which the counters are at.
  const Change& last_change() const { return last_change_; }
  void set_last_change(const Change& change) { last_change_ = change; }
  void CopyFrom(const TrainingState& other);

 private:
  NamedTensor Trained(const FlatLayout::Entry& entry, int buffer, const Loader& loader) const;

  const FlatLayout* layout_;
  std::vector<at::Tensor> flat_;
  TensorsByName tensors_;
  stored::v1::Counters counters_;
  std::shared_ptr<const stored::v1::Balance> balance_;
  Change last_change_;
};

}  // namespace muster
