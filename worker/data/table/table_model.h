// Fits an encoded table to an exported model.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/stored/v1/preprocessing.pb.h"
#include "worker/data/data_files.h"
#include "worker/data/model_fit.h"
#include "worker/data/table/table.h"

namespace muster {

// Whether the model can take a table at all. Reads no file.
absl::Status CheckModelTakesTables(const DataRequest& request);

// The need of the features and then, if the table ends with it, that of the label.
absl::StatusOr<std::vector<FieldNeed>> TableNeeds(const DataRequest& request,
                                                  const stored::v1::Preprocessing& preprocessing,
                                                  bool has_label);

// Checks the cells of `rows` that must be whole numbers.
absl::Status CheckWholeCells(const Table& table, std::span<const int64_t> rows,
                             std::span<const FieldNeed> wanted_fields);

}  // namespace muster
