#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <string>

#include <absl/strings/str_cat.h>

#include "worker/state/flat_layout.h"

namespace muster {

// The slots that one partition of an averaging job carries from round to round. For a slot that is
// undefined, it starts as a new partition does. A slot never changes once its round is over.
struct PartitionState {
  // The residual is what rounding has left out of the messages so far, and is on the host.
  enum Slot : uint8_t { kKept, kResidual, kFirstMoment, kSecondMoment, kSlots };

  bool empty() const { return std::ranges::none_of(slots, &at::Tensor::defined); }

  std::array<at::Tensor, kSlots> slots;
  // Adam's t, for the moments.
  int64_t updates = 0;
};

using PartitionStates = std::map<int, PartitionState>;

// In a file, a partition's slot is one tensor for each parameter, whose name starts with this.
inline std::string PrefixOf(int partition, int slot) {
  constexpr std::array kNames = {"kept", "residual", "first_moment", "second_moment"};
  return absl::StrCat(partition, "/", kNames[slot], "/");
}

}  // namespace muster
