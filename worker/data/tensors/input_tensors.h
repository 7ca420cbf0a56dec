// How the tensors of a file are matched with the inputs of an exported model.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "common/formats/safetensors.h"
#include "worker/data/data_files.h"

namespace muster {

// A tensor whose name ends in this has the lengths of the rows that lie end to end in the tensor
// whose name is the rest.
inline constexpr std::string_view kLengthsSuffix = ".lengths";

inline bool HasUnequalRows(const SafetensorsFile& file) {
  return std::ranges::any_of(file.tensors(), [](const TensorInfo& tensor) {
    return tensor.name.ends_with(kLengthsSuffix);
  });
}

// Whether the input follows from the lengths of unequal rows, so that a file need not hold it.
inline bool FollowsFromLengths(const InputNeed& input) {
  return (input.name == "attention_mask" || input.name == "position_ids") &&
         input.shape.size() == 1;
}

// Whether the model takes rows of several lengths in a field. The labels come after the inputs.
inline bool LengthMayVary(const ModelNeeds& needs, size_t field) {
  if (field == needs.inputs.size()) return !std::ranges::all_of(needs.output, &Extent::fixed);
  return !needs.inputs[field].shape.empty() && !needs.inputs[field].shape.front().fixed();
}

// Has the names of the classes, if the job's rows were made from text.
inline stored::v1::Preprocessing ClassNamesOf(const v1::JobSpec& spec) {
  stored::v1::Preprocessing result;
  for (const std::string& name : spec.model().exported().prepared_from().classes()) {
    result.mutable_label()->add_classes(name);
  }
  return result;
}

// Maps a safetensors file, or a copy of a Parquet file's columns, which has no tensors if it has
// no rows.
absl::StatusOr<SafetensorsFile> MapInputs(const std::string& path, const DataRequest& request,
                                          Notices& notices);

absl::StatusOr<TensorInfo> FindField(const SafetensorsFile& file, const DataRequest& request,
                                     size_t field);

}  // namespace muster
