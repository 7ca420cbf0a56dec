#include "worker/data/tensors/unequal_field.h"

#include <algorithm>

#include <absl/strings/numbers.h>

#include "common/base/status.h"
#include "worker/data/tensors/input_tensors.h"

namespace muster {

absl::Status UnequalField::Append(const SafetensorsFile& file, TensorInfo tensor) {
  name_ = tensor.name;
  const std::string place = absl::StrCat(file.path(), ": ", name_);
  const absl::StatusOr<TensorInfo> lengths = file.Find(absl::StrCat(name_, kLengthsSuffix));
  if (lengths.ok() && !varies_) {
    return Invalid(place,
                   " has rows of unequal length, but the model takes only one length for it; ",
                   "export the model with dynamic=[1], or pad the rows");
  }
  const bool is_rectangular = varies_ && !lengths.ok();
  if (tensor.shape.size() < (is_rectangular ? 2 : 1) || std::ranges::count(tensor.shape, 0) > 0) {
    return Invalid(place, " has the shape ", ShapeText(tensor.shape), "; save it as [rows, ",
                   varies_ ? "length, ...]" : "...]");
  }
  if (lengths.ok()) {
    MUSTER_RETURN_IF_ERROR(AppendLengths(file, *lengths, tensor.shape[0]));
  } else {
    for (int64_t row = 0; row < tensor.shape[0]; ++row) AddRow(varies_ ? tensor.shape[1] : 1);
  }
  if (is_rectangular) {
    tensor.shape[1] *= tensor.shape[0];
    tensor.shape.erase(tensor.shape.begin());
  }
  item_shape_.assign(tensor.shape.begin() + 1, tensor.shape.end());
  MUSTER_RETURN_IF_ERROR(items_.Append(file, tensor));
  return At(place, ReadPadding(file));
}

absl::Status UnequalField::AppendLengths(const SafetensorsFile& file, const TensorInfo& lengths,
                                         int64_t items) {
  TensorRows stored;
  MUSTER_RETURN_IF_ERROR(stored.Append(file, lengths));
  const absl::Status misfit =
      Invalid(file.path(), ": ", lengths.name, " must hold a positive whole number for each row, ",
              "and their sum must be ", items, "; write the file with muster.pack");
  if (lengths.shape.size() != 1 || !stored.integral()) return misfit;
  MUSTER_RETURN_IF_ERROR(
      stored.Scan(RowList(stored.rows()), [&](int64_t /*start*/, std::span<const double> values) {
        for (const double length : values) {
          if (length < 1 || length > static_cast<double>(items)) return absl::Status(misfit);
          items -= static_cast<int64_t>(length);
          AddRow(static_cast<int64_t>(length));
        }
        return absl::OkStatus();
      }));
  return items == 0 ? absl::OkStatus() : misfit;
}

absl::Status UnequalField::ReadPadding(const SafetensorsFile& file) {
  const auto text = file.metadata().find("padding:" + name_);
  if (text == file.metadata().end()) return absl::OkStatus();
  double value = 0;
  if (!absl::SimpleAtod(text->second, &value)) return Invalid("its padding is not a number");
  if (padding_.value_or(value) != value) {
    return Invalid("is padded with ", value, ", but with ", padding_.value_or(0),
                   " in an earlier file; make them agree");
  }
  padding_ = value;
  return absl::OkStatus();
}

void UnequalField::AddRow(int64_t length) {
  starts_.push_back(starts_.back() + length);
  if (length > Length(longest_row_)) longest_row_ = rows() - 1;
}

int64_t UnequalField::RowOfItem(int64_t item) const {
  return std::ranges::upper_bound(starts_, item) - starts_.begin() - 1;
}

}  // namespace muster
