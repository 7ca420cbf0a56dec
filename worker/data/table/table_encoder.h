// Applies a Preprocessing, fresh or saved, to a table.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/stored/v1/preprocessing.pb.h"
#include "muster/v1/job_spec.pb.h"
#include "worker/data/table/table.h"

namespace muster {

// The model's inputs for `rows`, one after another. The table starts with the features' columns,
// each of the feature's kind. Blanks and unknown categories earn a notice.
absl::StatusOr<std::vector<float>> EncodeInputs(const Table& table, std::span<const int64_t> rows,
                                                const stored::v1::Preprocessing& preprocessing,
                                                std::vector<std::string>& notices);

// For each numeric feature, whether it is blank in one of `rows`.
std::vector<bool> FindBlanks(const Table& table, std::span<const int64_t> rows,
                             const stored::v1::Preprocessing& preprocessing);

// A class or a target for each of `rows`, from the table's last column.
absl::StatusOr<std::vector<float>> EncodeLabels(const Table& table, std::span<const int64_t> rows,
                                                const stored::v1::Preprocessing& preprocessing,
                                                const v1::JobSpec& spec);

}  // namespace muster
