#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/stored/v1/preprocessing.pb.h"
#include "worker/data/dataset.h"
#include "worker/data/row_places.h"

namespace muster {

// A job's training files, tables or tensors, before their rows are split and encoded.
class TrainingFiles {
 public:
  virtual ~TrainingFiles() = default;

  virtual const RowPlaces& places() const = 0;

  // Learns the preprocessing from `rows` alone.
  virtual absl::StatusOr<stored::v1::Preprocessing> Fit(
      std::span<const int64_t> rows, std::vector<std::string>& notices) const = 0;

  // Checks and encodes `rows`, at least one. The result may outlive this object.
  virtual absl::StatusOr<std::unique_ptr<Dataset>> Encode(
      std::span<const int64_t> rows, const stored::v1::Preprocessing& preprocessing,
      std::vector<std::string>& notices) const = 0;
};

}  // namespace muster
