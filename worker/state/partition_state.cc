#include "worker/state/partition_state.h"

#include <ATen/ops/full.h>
#include <absl/strings/str_cat.h>

namespace muster {

std::string PrefixOf(int partition, int slot) {
  constexpr std::array kNames = {"kept", "residual", "first_moment", "second_moment"};
  return absl::StrCat(partition, "/", kNames[slot], "/");
}

std::vector<NamedTensor> ViewPartitions(const FlatLayout& layout, const PartitionStates& states) {
  std::vector<NamedTensor> tensors;
  for (const auto& [partition, state] : states) {
    for (int slot = 0; slot < PartitionState::kSlots; ++slot) {
      if (!state.slots[slot].defined()) continue;
      for (const auto& [name, view] : layout.Views(state.slots[slot])) {
        tensors.push_back({{PrefixOf(partition, slot) + name}, view});
      }
    }
    tensors.push_back(
        {{absl::StrCat(partition, "/updates")}, at::full({}, state.updates, at::kLong)});
  }
  return tensors;
}

}  // namespace muster
