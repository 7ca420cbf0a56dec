#include "worker/averaging/averaging_state.h"

#include <set>

#include <ATen/ops/full.h>
#include <absl/strings/str_cat.h>

#include "common/base/status.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"
#include "worker/base/allocate.h"
#include "worker/state/checkpoint/tensor_files.h"

namespace muster {
namespace {

// In a file, a vector is one tensor for each parameter, under one of these prefixes.
constexpr std::string_view kMomentumPrefix = "outer_momentum/";

std::string PrefixOf(int partition, int slot) {
  constexpr std::array kNames = {"kept", "residual", "first_moment", "second_moment"};
  return absl::StrCat(partition, "/", kNames[slot], "/");
}

std::string UpdatesName(int partition) { return absl::StrCat(partition, "/updates"); }

void AddVector(const FlatLayout& layout, std::string_view prefix, const at::Tensor& flat,
               std::vector<NamedTensor>& tensors) {
  if (!flat.defined()) return;
  for (const auto& [name, view] : layout.Views(flat)) {
    tensors.push_back({{absl::StrCat(prefix, name)}, view});
  }
}

}  // namespace

AveragingState::AveragingState(const FlatLayout* flat, at::Device device, bool has_momentum,
                               const AveragingState* earlier)
    : layout(flat),
      shared(flat, device, /*sharded=*/false, earlier == nullptr ? nullptr : &earlier->shared),
      momentum(has_momentum ? AllocateZeros(flat->size(), at::kFloat, device) : at::Tensor()) {}

Snapshot AveragingState::View(const LocalStates& partitions) const {
  Snapshot snapshot = shared.View();
  AddVector(*layout, kMomentumPrefix, momentum, snapshot.rounds);
  for (const auto& [partition, state] : partitions) {
    for (int slot = 0; slot < LocalState::kSlots; ++slot) {
      AddVector(*layout, PrefixOf(partition, slot), state.vectors[slot], snapshot.rounds);
    }
    snapshot.rounds.push_back({{UpdatesName(partition)}, at::full({}, state.updates, at::kLong)});
  }
  return snapshot;
}

absl::Status AveragingState::LoadRounds(const std::string& folder) {
  const std::string path = JoinPath(folder, layout::kRoundsState);
  MUSTER_ASSIGN_OR_RETURN(const SafetensorsFile file, SafetensorsFile::Open(path));
  std::set<std::string> names;
  for (const TensorInfo& tensor : file.tensors()) names.insert(tensor.name);
  for (int partition = 0; partition < shared.counters().rounds().partitions_size(); ++partition) {
    for (int slot = 0; slot < LocalState::kSlots; ++slot) {
      const std::string prefix = PrefixOf(partition, slot);
      const auto first = names.lower_bound(prefix);
      if (first == names.end() || !first->starts_with(prefix)) continue;
      local[partition].vectors[slot] = AllocateZeros(layout->size(), at::kFloat, at::kCPU);
    }
  }
  const std::vector<NamedTensor> tensors = View(local).rounds;
  MUSTER_RETURN_IF_ERROR(ReadTensors(path, tensors));
  auto next = local.begin();
  for (const NamedTensor& tensor : tensors) {
    if (!tensor.values.is_floating_point()) next++->second.updates = tensor.values.item<int64_t>();
  }
  return absl::OkStatus();
}

}  // namespace muster
