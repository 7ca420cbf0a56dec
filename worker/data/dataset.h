#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <absl/status/status.h>

namespace muster {

// Says how to fill up rows that differ in the size of their first dimension.
struct Padding {
  double value = 0;
  // The field holds positions, which go on counting instead.
  bool counts = false;
  // The model takes no shorter rows.
  int64_t least = 1;
};

class ImageRows;
class RemoteRows;

// Describes one tensor of a batch: an input of the model, or the labels.
struct Field {
  // Gathered as int64 if so, and otherwise as float32. A boolean input is 0 or 1 as int64.
  bool integer = false;
  // The shape of one row.
  std::vector<int64_t> shape;
  // Set if the rows differ in length. `shape` is then that of the longest.
  std::optional<Padding> padding;
};

// Gives a job's rows in the shapes that the model and the loss take, with values that are in range.
// All methods may be called from several threads at once.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t rows() const = 0;
  // The model's inputs in order, and then the labels if they are for a built-in loss. Labels of
  // mse and binary_cross_entropy have as many values as the output. Those of cross_entropy have
  // its shape without the classes, which are its last dimension if that fits, or else its first.
  virtual const std::vector<Field>& fields() const = 0;
  // The size of a row's first dimension. Only for a field with `padding`.
  virtual int64_t Length(size_t /*field*/, int64_t /*row*/) const { return 0; }
  // Copies one field of `rows`, one row after another and without padding, into `values`.
  virtual void Gather(size_t field, std::span<const int64_t> rows, void* values) const = 0;
  // Whether what has been gathered of `rows` so far, or with none of any rows, is what was loaded.
  // Only rows that are read from files as they are needed can fail this.
  virtual absl::Status CheckUnchanged(std::span<const int64_t> /*rows*/) const {
    return absl::OkStatus();
  }

  bool has_unequal_rows() const {
    return std::ranges::any_of(fields(), [](const Field& it) { return it.padding.has_value(); });
  }
  // The mean of the row's lengths in the fields where they differ, rounded up.
  int64_t MeanLength(int64_t row) const {
    int64_t sum = 0;
    int64_t count = 0;
    for (size_t field = 0; field < fields().size(); ++field) {
      if (!fields()[field].padding) continue;
      sum += Length(field, row);
      ++count;
    }
    return count == 0 ? 0 : (sum + count - 1) / count;
  }
  // Null unless rows are fetched from an object store as they are needed.
  virtual const RemoteRows* remote() const { return nullptr; }

  // Null unless the first field holds images, which only this can gather.
  virtual const ImageRows* images() const { return nullptr; }
};

}  // namespace muster
