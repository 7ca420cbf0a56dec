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

class FeatureEncoder;

// Encodes a table's rows, a few at a time. The table starts with the features' columns, each of
// the feature's kind. What the constructor is given must outlive the encoder.
class TableEncoder {
 public:
  TableEncoder(const Table* table, const stored::v1::Preprocessing* preprocessing,
               const v1::JobSpec* spec);
  ~TableEncoder();

  // Sets `inputs` to the model's inputs for `rows`, one row after another.
  absl::Status EncodeInputs(std::span<const int64_t> rows, std::vector<float>& inputs);
  // Sets `labels` to a class or a target for each of `rows`, from the table's last column.
  absl::Status EncodeLabels(std::span<const int64_t> rows, std::vector<float>& labels) const;

  // Reports the blanks and unknown categories among the `rows` that have been encoded.
  void AddNotices(int64_t rows, std::vector<std::string>& notices) const;
  // For each numeric feature, whether it was blank in one of those rows.
  std::vector<bool> FindBlanks() const;

 private:
  const Table* table_;
  const stored::v1::Preprocessing* preprocessing_;
  const v1::JobSpec* spec_;
  std::vector<FeatureEncoder> features_;
  // The class of each word in the last column.
  std::vector<int32_t> classes_;
};

}  // namespace muster
