#pragma once

#include <string>
#include <vector>

#include "worker/state/partition_state.h"

namespace muster {

// Names one flat vector of a job's state.
struct SlotId {
  // Besides the layout's slots: the frozen weights, and the weights that the job would end with.
  static constexpr int kFrozen = -1;
  static constexpr int kResult = -2;
  static constexpr int kShared = -1;

  auto operator<=>(const SlotId&) const = default;

  const FlatLayout& LayoutIn(const FlatLayout& trained) const {
    return slot == kFrozen ? trained.frozen() : trained;
  }
  const FlatLayout& LayoutIn(FlatLayout&&) const = delete;
  // Whether a checkpoint has it with the state of the rounds.
  bool IsOfRounds(const FlatLayout& trained) const {
    return partition != kShared || slot == trained.outer_momentum_slot();
  }

  // Returns the names that files give to the entry's part of it.
  std::vector<std::string> NamesOf(const FlatLayout& trained,
                                   const FlatLayout::Entry& entry) const {
    if (partition == kShared) return trained.NamesOf(entry, std::max(slot, 0));
    return {PrefixOf(partition, slot) + trained.NamesOf(entry, 0).front()};
  }

  // A PartitionState::Slot, if it is a partition's.
  int slot = 0;
  int partition = kShared;
};

}  // namespace muster
