#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "common/formats/safetensors.h"
#include "worker/data/dataset.h"
#include "worker/data/tensors/tensor_rows.h"

namespace muster {

// The tensors of one name in several mapped files. A row is a run of items: a single one, unless
// the field's length `varies`, when an item is what the row has at one position.
class UnequalField {
 public:
  explicit UnequalField(bool varies) : varies_(varies) {}

  // Adds the rows of `tensor`, which has them end to end if the file has their lengths.
  absl::Status Append(const SafetensorsFile& file, TensorInfo tensor);

  bool varies() const { return varies_; }
  const std::string& name() const { return name_; }
  int64_t rows() const { return std::ssize(starts_) - 1; }
  int64_t Length(int64_t row) const { return starts_[row + 1] - starts_[row]; }
  int64_t longest_row() const { return longest_row_; }
  int64_t FirstItem(int64_t row) const { return starts_[row]; }
  int64_t RowOfItem(int64_t item) const;
  const TensorRows& items() const { return items_; }
  const std::vector<int64_t>& item_shape() const { return item_shape_; }
  // The value that the files ask for, if they do.
  std::optional<double> padding() const { return padding_; }

 private:
  absl::Status AppendLengths(const SafetensorsFile& file, const TensorInfo& lengths, int64_t items);
  absl::Status ReadPadding(const SafetensorsFile& file);
  void AddRow(int64_t length);

  bool varies_;
  std::string name_;
  TensorRows items_;
  std::vector<int64_t> item_shape_;
  std::vector<int64_t> starts_ = {0};
  int64_t longest_row_ = 0;
  std::optional<double> padding_;
};

}  // namespace muster
