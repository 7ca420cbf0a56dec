// Fields that are read from mapped tensors as they are needed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "common/formats/safetensors.h"
#include "muster/stored/v1/preprocessing.pb.h"
#include "worker/data/data_files.h"
#include "worker/data/moments.h"
#include "worker/data/scaling.h"
#include "worker/data/tensors/tensor_rows.h"
#include "worker/data/value_rule.h"

namespace muster {

struct MappedField {
  // The tensor's name in the files.
  std::string name;
  TensorRows tensor;
  Field field;
  ValueRule rule;
  // One for each value of a row, or none.
  std::vector<Scaling> scalings;
};

// Appends to each of `fields` the one of `tensors` at its index. They must have equally many rows.
absl::Status AppendFile(const SafetensorsFile& file, std::span<const TensorInfo> tensors,
                        std::span<MappedField> fields, RowPlaces& places);

// Calls `visit(element, value)` for the values of `rows`, and stops at one that it refuses or that
// is no float.
absl::Status VisitValues(const MappedField& field, const RowList& rows, const RowPlaces& places,
                         absl::FunctionRef<absl::Status(size_t, double)> visit);

// The moments of each value in a row of `input` and then, unless it is null, of `label`.
absl::StatusOr<std::vector<Moments>> MeasureFields(const MappedField& input,
                                                   const MappedField* label, const RowList& rows,
                                                   const RowPlaces& places);
// Adds the means and scales of `moments`, which are laid out as those of MeasureFields.
void FitScalings(const MappedField& input, std::span<const Moments> moments,
                 stored::v1::Preprocessing& preprocessing);
std::vector<Scaling> InputScalings(const stored::v1::Preprocessing& preprocessing);
std::vector<Scaling> LabelScalings(const stored::v1::Preprocessing& preprocessing);

// Refuses a later file whose rows are not as wide as those of the training files.
absl::Status CheckWidth(const std::string& path, const MappedField& field, int64_t trained_width);

// Reads every value of `rows` once, so that gathering cannot fail.
absl::StatusOr<Encoded> EncodeFields(std::span<const MappedField> fields, const RowList& rows,
                                     const RowPlaces& places);

}  // namespace muster
