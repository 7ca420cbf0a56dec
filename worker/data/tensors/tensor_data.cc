#include "worker/data/tensors/tensor_data.h"

#include <vector>

#include "common/base/status.h"
#include "common/formats/safetensors.h"
#include "worker/data/data_limits.h"
#include "worker/data/labels.h"
#include "worker/data/tensors/mapped_fields.h"

namespace muster {
namespace {

using stored::v1::Preprocessing;

// The DataFiles for safetensors files with the tensors x and y of a built-in model.
class FlatTensors final : public DataFiles {
 public:
  explicit FlatTensors(const DataRequest& request)
      : request_(request), fields_(request.labelled ? 2 : 1) {}

  absl::Status Append(const std::string& path) {
    MUSTER_ASSIGN_OR_RETURN(const auto file, SafetensorsFile::Map(path));
    std::vector<TensorInfo> tensors(fields_.size());
    MUSTER_ASSIGN_OR_RETURN(tensors[0], file.Find("x"));
    if (request_.labelled) {
      MUSTER_ASSIGN_OR_RETURN(tensors[1], file.Find("y"));
    }
    MUSTER_RETURN_IF_ERROR(AppendFile(file, tensors, fields_, places_));
    for (const MappedField& field : fields_) {
      if (field.tensor.width() <= kMaxWidth) continue;
      return Invalid(path, ": ", field.name, " has ", field.tensor.width(),
                     " values in a row, and the limit is ", kMaxWidth,
                     "; check that its first dimension counts the rows");
    }
    if (!request_.labelled) return absl::OkStatus();
    if (has_classes() ? fields_[1].tensor.width() != 1 : tensors[1].shape.size() > 2) {
      return Invalid(
          path, ": y has the shape ", ShapeText(tensors[1].shape), "; save it as [rows]",
          has_classes() ? ", with the number of each row's class" : " or [rows, outputs]");
    }
    return absl::OkStatus();
  }

  const RowPlaces& places() const override { return places_; }

  absl::StatusOr<std::vector<Moments>> Measure(const RowList& rows) const override {
    const v1::JobSpec& spec = *request_.spec;
    if (!spec.data().standardize()) return std::vector<Moments>();
    return MeasureFields(fields_[0], spec.loss() == v1::MSE ? &fields_[1] : nullptr, rows, places_);
  }

  absl::StatusOr<Preprocessing> Fit(const RowList& /*rows*/, std::span<const Moments> moments,
                                    Notices& notices) const override {
    const v1::JobSpec& spec = *request_.spec;
    const MappedField& x = fields_[0];
    const MappedField& y = fields_[1];
    Preprocessing result;
    result.set_inputs(static_cast<int32_t>(x.tensor.width()));
    result.set_outputs(static_cast<int32_t>(y.tensor.width()));
    if (has_classes()) {
      ClassCounter counter(spec.data(), /*is_table=*/false);
      MUSTER_RETURN_IF_ERROR(
          VisitValues(y, RowList(places_.rows()), places_,
                      [&](size_t /*element*/, double label) { return counter.Add(label); }));
      result.set_outputs(counter.Count(notices));
    }
    if (spec.data().standardize()) FitScalings(x, moments, result);
    return result;
  }

  absl::StatusOr<Encoded> Encode(const RowList& rows, const Preprocessing& preprocessing,
                                 Notices& /*notices*/) const override {
    std::vector<MappedField> fields = fields_;
    MappedField& x = fields[0];
    MUSTER_RETURN_IF_ERROR(CheckWidth(request_.paths[0], x, preprocessing.inputs()));
    x.field.shape = {preprocessing.inputs()};
    x.scalings = InputScalings(preprocessing);
    if (request_.labelled) {
      MappedField& y = fields[1];
      y.field.integer = has_classes();
      if (!has_classes()) {
        MUSTER_RETURN_IF_ERROR(CheckWidth(request_.paths[0], y, preprocessing.outputs()));
        y.field.shape = {preprocessing.outputs()};
      }
      y.rule = LabelRule(request_.spec->loss(), preprocessing.outputs(), /*is_table=*/false);
      y.scalings = LabelScalings(preprocessing);
    }
    return EncodeFields(fields, rows, places_);
  }

 private:
  bool has_classes() const { return request_.spec->loss() == v1::CROSS_ENTROPY; }

  DataRequest request_;
  std::vector<MappedField> fields_;
  RowPlaces places_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DataFiles>> MapFlatTensors(const DataRequest& request) {
  auto files = std::make_unique<FlatTensors>(request);
  for (const std::string& path : request.paths) MUSTER_RETURN_IF_ERROR(files->Append(path));
  return files;
}

}  // namespace muster
