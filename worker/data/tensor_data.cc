#include "worker/data/tensor_data.h"

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "common/safetensors.h"
#include "common/status.h"
#include "worker/data/hold_out.h"
#include "worker/data/labels.h"
#include "worker/data/moments.h"
#include "worker/data/scaling.h"
#include "worker/data/tensor_rows.h"

namespace muster {
namespace {

using Notices = std::vector<std::string>;
using Rows = std::span<const int64_t>;
using stored::v1::Preprocessing;

struct Tensors {
  TensorRows x;
  TensorRows y;
  RowPlaces places;
};

absl::Status AppendFile(const std::string& path, v1::Loss loss, Tensors& tensors) {
  MUSTER_ASSIGN_OR_RETURN(const auto file, SafetensorsFile::Map(path));
  MUSTER_ASSIGN_OR_RETURN(const TensorInfo x, file.Find("x"));
  MUSTER_ASSIGN_OR_RETURN(const TensorInfo y, file.Find("y"));
  MUSTER_RETURN_IF_ERROR(tensors.x.Append(file, x));
  MUSTER_RETURN_IF_ERROR(tensors.y.Append(file, y));
  if (x.shape[0] != y.shape[0]) {
    return Invalid(path, ": x has ", x.shape[0], " rows, but y has ", y.shape[0],
                   "; give y one row for each of x");
  }
  if (loss == v1::CROSS_ENTROPY ? tensors.y.width() != 1 : y.shape.size() > 2) {
    return Invalid(path, ": y has the shape ", ShapeText(y.shape), "; save it as [rows]",
                   loss == v1::CROSS_ENTROPY ? ", with the number of each row's class"
                                             : " or [rows, outputs]");
  }
  tensors.places.StartFile(path);
  tensors.places.AddRows(x.shape[0]);
  return absl::OkStatus();
}

absl::StatusOr<Tensors> MapTensors(std::span<const std::string> paths, v1::Loss loss) {
  Tensors tensors;
  for (const std::string& path : paths) MUSTER_RETURN_IF_ERROR(AppendFile(path, loss, tensors));
  return tensors;
}

// Calls `visit(index, value)` for the values of `rows`, and stops at one that it refuses or that
// is no float.
template <typename Visitor>
absl::Status VisitValues(const TensorRows& tensor, std::string_view name, Rows rows,
                         const RowPlaces& places, const Visitor& visit) {
  std::vector<double> values(tensor.width());
  for (const int64_t row : rows) {
    tensor.Read(row, values);
    for (size_t i = 0; i < values.size(); ++i) {
      const auto place = [&] {
        return absl::StrCat(places.Of(row), ", element ", i, " of ", name);
      };
      if (!FitsFloat(values[i])) {
        return Invalid(place(), ": ", values[i], " is not a finite float32; replace it");
      }
      if (const absl::Status status = visit(i, values[i]); !status.ok()) return At(place(), status);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Moments>> MomentsOf(const TensorRows& tensor, std::string_view name,
                                               Rows rows, const RowPlaces& places) {
  std::vector<Moments> moments(tensor.width());
  MUSTER_RETURN_IF_ERROR(VisitValues(tensor, name, rows, places, [&](size_t i, double value) {
    moments[i].Add(value);
    return absl::OkStatus();
  }));
  return moments;
}

absl::Status TooFarOut(double value) {
  return Invalid(value, " is beyond the range of float32 once standardized; replace it");
}

class MappedDataset final : public Dataset {
 public:
  MappedDataset(Tensors tensors, Rows rows, const Preprocessing& preprocessing)
      : tensors_(std::move(tensors)), rows_(rows.begin(), rows.end()) {
    for (const stored::v1::Feature& feature : preprocessing.features()) {
      x_scalings_.push_back({.mean = feature.numeric().mean(), .scale = feature.numeric().scale()});
    }
    const stored::v1::Label& label = preprocessing.label();
    for (int i = 0; i < label.mean_size(); ++i) {
      y_scalings_.push_back({.mean = label.mean(i), .scale = label.scale(i)});
    }
  }

  // Reads every value once, so that gathering cannot fail.
  absl::Status Check(v1::Loss loss, int64_t classes) const {
    MUSTER_RETURN_IF_ERROR(
        VisitValues(tensors_.y, "y", rows_, tensors_.places, [&](size_t i, double value) {
          if (!y_scalings_.empty() && !FitsFloat(y_scalings_[i].Apply(value))) {
            return TooFarOut(value);
          }
          return CheckLabel(value, loss, classes, /*is_table=*/false);
        }));
    return VisitValues(tensors_.x, "x", rows_, tensors_.places, [&](size_t i, double value) {
      const bool fits = x_scalings_.empty() || FitsFloat(x_scalings_[i].Apply(value));
      return fits ? absl::OkStatus() : TooFarOut(value);
    });
  }

  int64_t rows() const override { return std::ssize(rows_); }

  void GatherInputs(Rows rows, float* inputs) const override {
    tensors_.x.Gather(InFiles(rows), x_scalings_, inputs);
  }

  void GatherClasses(Rows rows, int64_t* classes) const override {
    for (const int64_t row : rows) {
      double label = 0;
      tensors_.y.Read(rows_[row], {&label, 1});
      *classes++ = static_cast<int64_t>(label);
    }
  }

  void GatherTargets(Rows rows, float* targets) const override {
    tensors_.y.Gather(InFiles(rows), y_scalings_, targets);
  }

 private:
  std::vector<int64_t> InFiles(Rows rows) const {
    std::vector<int64_t> numbers(rows.size());
    std::ranges::transform(rows, numbers.begin(), [&](int64_t row) { return rows_[row]; });
    return numbers;
  }

  Tensors tensors_;
  std::vector<int64_t> rows_;
  std::vector<Scaling> x_scalings_;
  std::vector<Scaling> y_scalings_;
};

absl::StatusOr<std::unique_ptr<Dataset>> CheckedDataset(const Tensors& tensors, Rows rows,
                                                        const Preprocessing& preprocessing,
                                                        v1::Loss loss) {
  auto dataset = std::make_unique<MappedDataset>(tensors, rows, preprocessing);
  MUSTER_RETURN_IF_ERROR(dataset->Check(loss, preprocessing.outputs()));
  return dataset;
}

class TrainingTensors final : public TrainingFiles {
 public:
  TrainingTensors(Tensors tensors, v1::JobSpec spec)
      : tensors_(std::move(tensors)), spec_(std::move(spec)) {}

  const RowPlaces& places() const override { return tensors_.places; }

  absl::StatusOr<Preprocessing> Fit(Rows rows, Notices& notices) const override {
    Preprocessing result;
    result.set_format_version(1);
    result.set_inputs(static_cast<int32_t>(tensors_.x.width()));
    result.set_outputs(static_cast<int32_t>(tensors_.y.width()));
    if (spec_.loss() == v1::CROSS_ENTROPY) {
      ClassCounter counter(spec_.data(), /*is_table=*/false);
      MUSTER_RETURN_IF_ERROR(
          VisitValues(tensors_.y, "y", AllRows(places().rows()), places(),
                      [&](size_t /*index*/, double label) { return counter.Add(label); }));
      result.set_outputs(counter.Count(notices));
    }
    if (spec_.data().standardize()) MUSTER_RETURN_IF_ERROR(FitScalings(rows, result));
    return result;
  }

  absl::StatusOr<std::unique_ptr<Dataset>> Encode(Rows rows, const Preprocessing& preprocessing,
                                                  Notices& /*notices*/) const override {
    return CheckedDataset(tensors_, rows, preprocessing, spec_.loss());
  }

 private:
  absl::Status FitScalings(Rows rows, Preprocessing& result) const {
    MUSTER_ASSIGN_OR_RETURN(const auto inputs, MomentsOf(tensors_.x, "x", rows, places()));
    for (size_t i = 0; i < inputs.size(); ++i) {
      stored::v1::Feature& feature = *result.add_features();
      feature.set_column(absl::StrCat(i));
      feature.mutable_numeric()->set_mean(inputs[i].mean());
      feature.mutable_numeric()->set_scale(inputs[i].Scale());
    }
    if (spec_.loss() != v1::MSE) return absl::OkStatus();
    MUSTER_ASSIGN_OR_RETURN(const auto outputs, MomentsOf(tensors_.y, "y", rows, places()));
    for (const Moments& output : outputs) {
      result.mutable_label()->add_mean(output.mean());
      result.mutable_label()->add_scale(output.Scale());
    }
    return absl::OkStatus();
  }

  Tensors tensors_;
  v1::JobSpec spec_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<TrainingFiles>> MapTrainingTensors(const v1::JobSpec& spec) {
  const v1::Data& data = spec.data();
  for (const auto& [field, is_set] : {std::pair{"label", !data.label().empty()},
                                      {"exclude", !data.exclude().empty()},
                                      {"categorical", !data.categorical().empty()}}) {
    if (!is_set) continue;
    return Invalid("data.", field, ": is for tables, but ", data.train(0),
                   " holds the tensors x and y; remove it");
  }
  const std::vector<std::string> paths(data.train().begin(), data.train().end());
  MUSTER_ASSIGN_OR_RETURN(Tensors tensors, MapTensors(paths, spec.loss()));
  return std::make_unique<TrainingTensors>(std::move(tensors), spec);
}

absl::StatusOr<std::unique_ptr<Dataset>> LoadTensors(std::span<const std::string> paths,
                                                     v1::Loss loss,
                                                     const Preprocessing& preprocessing) {
  MUSTER_ASSIGN_OR_RETURN(const Tensors tensors, MapTensors(paths, loss));
  const auto mismatch = [&](std::string_view name, int64_t width, int64_t expected) {
    return Invalid(paths.front(), ": ", name, " has ", width,
                   " values in a row, but the training data has ", expected, "; make them agree");
  };
  if (tensors.x.width() != preprocessing.inputs()) {
    return mismatch("x", tensors.x.width(), preprocessing.inputs());
  }
  if (loss != v1::CROSS_ENTROPY && tensors.y.width() != preprocessing.outputs()) {
    return mismatch("y", tensors.y.width(), preprocessing.outputs());
  }
  return CheckedDataset(tensors, AllRows(tensors.places.rows()), preprocessing, loss);
}

}  // namespace muster
