#include "worker/apply/predictions.h"

#include <cmath>

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include "common/base/status.h"
#include "common/formats/safetensors.h"

namespace muster {
namespace {

// Writes a model's outputs as they are, as one tensor of a safetensors file.
class Raw final : public Predictions {
 public:
  explicit Raw(int64_t rows) : rows_(rows) {}

 private:
  absl::StatusOr<std::string> Header(const at::Tensor& output) const override {
    TensorInfo tensor{.name = "output",
                      .dtype = output.is_floating_point() ? "F32" : "I64",
                      .shape = output.sizes().vec(),
                      .size_bytes = rows_ * static_cast<int64_t>(output[0].nbytes())};
    tensor.shape[0] = rows_;
    return SafetensorsHeader({&tensor, 1}, {{"format", "pt"}});
  }

  std::string Rows(const at::Tensor& output, int64_t /*first_row*/) const override {
    return {static_cast<const char*>(output.const_data_ptr()), output.nbytes()};
  }

  int64_t rows_;
};

std::string TextCell(std::string text) {
  // A spreadsheet would run such text as a formula, even in quotes.
  double number = 0;
  if (text.find_first_of("=+-@\t\r") == 0 &&
      !(absl::SimpleAtod(text, &number) && std::isfinite(number))) {
    text.insert(0, "'");
  }
  if (text.find_first_of(",;\"\t\r\n") == std::string::npos) return text;
  return absl::StrCat("\"", absl::StrReplaceAll(text, {{"\"", "\"\""}}), "\"");
}

// Writes a line of CSV for each row's prediction.
class Csv final : public Predictions {
 public:
  Csv(v1::Loss loss, stored::v1::Label label, const ImageRows* images)
      : loss_(loss), label_(std::move(label)), images_(images) {}

 private:
  absl::StatusOr<std::string> Header(const at::Tensor& output) const override {
    const at::Tensor row = output[0];
    if (row.squeeze().dim() > 1 || row.numel() == 0) {
      return Invalid("the model gives ", ShapeText(row.sizes().vec()), " for each row, which a ",
                     "line of CSV cannot hold; add --output FILE.safetensors");
    }
    if (!label_.scale().empty() && label_.scale_size() != row.numel()) {
      return Invalid("the model gives ", row.numel(), " values for each row, but its labels had ",
                     label_.scale_size(), "; add --output FILE.safetensors");
    }
    std::string line = images_ == nullptr ? "" : "file,";
    if (loss_ == v1::CROSS_ENTROPY) return line + TextCell(ColumnName()) + ",probability\n";
    if (row.numel() == 1) return line + TextCell(ColumnName()) + "\n";
    for (int64_t index = 0; index < row.numel(); ++index) {
      absl::StrAppend(&line, TextCell(absl::StrCat(ColumnName(), "_", index)), ",");
    }
    line.back() = '\n';
    return line;
  }

  std::string ColumnName() const {
    if (loss_ == v1::BINARY_CROSS_ENTROPY) {
      return label_.classes_size() == 2 ? "probability_" + label_.classes(1) : "probability";
    }
    if (loss_ != v1::MODEL && !label_.column().empty()) return label_.column();
    return loss_ == v1::CROSS_ENTROPY ? "class" : "output";
  }

  std::string Rows(const at::Tensor& output, int64_t first_row) const override {
    const at::Tensor rows = output.to(at::kDouble).view({output.size(0), -1});
    return loss_ == v1::CROSS_ENTROPY ? Classes(rows, first_row) : Values(rows, first_row);
  }

  std::string StartOfLine(int64_t row) const {
    return images_ == nullptr ? "" : TextCell(images_->NameOf(row)) + ",";
  }

  std::string Classes(const at::Tensor& logits, int64_t first_row) const {
    const auto [probabilities, classes] = logits.softmax(1).max(1);
    std::string lines;
    for (int64_t row = 0; row < logits.size(0); ++row) {
      const double probability = probabilities.const_data_ptr<double>()[row];
      const std::string name = ClassName(classes.const_data_ptr<int64_t>()[row]);
      absl::StrAppendFormat(&lines, "%s%s,%.7g\n", StartOfLine(first_row + row),
                            std::isnan(probability) ? "" : name, probability);
    }
    return lines;
  }

  std::string ClassName(int64_t index) const {
    if (index < label_.classes_size()) return TextCell(label_.classes(static_cast<int>(index)));
    // A bare number could be taken for one of the names.
    return absl::StrCat(label_.classes().empty() ? "" : "unnamed class ", index);
  }

  std::string Values(const at::Tensor& rows, int64_t first_row) const {
    const at::Tensor values = loss_ == v1::BINARY_CROSS_ENTROPY ? rows.sigmoid() : rows;
    const auto width = static_cast<int>(values.size(1));
    const auto* next = values.const_data_ptr<double>();
    std::string lines;
    for (int64_t row = 0; row < values.size(0); ++row) {
      lines += StartOfLine(first_row + row);
      for (int column = 0; column < width; ++column) {
        double value = *next++;
        if (!label_.scale().empty()) value = (value * label_.scale(column)) + label_.mean(column);
        absl::StrAppendFormat(&lines, "%.9g,", value);
      }
      lines.back() = '\n';
    }
    return lines;
  }

  v1::Loss loss_;
  stored::v1::Label label_;
  const ImageRows* images_;
};

}  // namespace

absl::StatusOr<std::string> Predictions::Next(const at::Tensor& output) {
  const at::Tensor on_host =
      output.to(at::kCPU, output.is_floating_point() ? at::kFloat : at::kLong).contiguous();
  std::string header;
  if (shape_.empty()) {
    MUSTER_ASSIGN_OR_RETURN(header, Header(on_host));
    shape_ = output.sizes().vec();
  }
  if (output.sizes().slice(1) != at::IntArrayRef(shape_).slice(1)) {
    return Invalid("the model gave ", ShapeText(shape_), " and then ",
                   ShapeText(output.sizes().vec()), ", but all rows of a file need one shape; ",
                   "load the weights in Python with muster.load");
  }
  return header + Rows(on_host, std::exchange(rows_done_, rows_done_ + output.size(0)));
}

std::unique_ptr<Predictions> RawPredictions(int64_t rows) { return std::make_unique<Raw>(rows); }

std::unique_ptr<Predictions> CsvPredictions(v1::Loss loss, const stored::v1::Label& label,
                                            const ImageRows* images) {
  return std::make_unique<Csv>(loss, label, images);
}

}  // namespace muster
