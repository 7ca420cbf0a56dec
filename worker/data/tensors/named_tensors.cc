#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "common/base/status.h"
#include "common/formats/safetensors.h"
#include "worker/data/data_limits.h"
#include "worker/data/file_format.h"
#include "worker/data/model_fit.h"
#include "worker/data/tensors/input_tensors.h"
#include "worker/data/tensors/mapped_fields.h"
#include "worker/data/tensors/tensor_data.h"
#include "worker/data/tensors/unequal_rows.h"
#include "worker/data/tensors/unused_tensors.h"

namespace muster {
namespace {

using stored::v1::Preprocessing;

// The DataFiles for files that have a tensor for each input of an exported model.
class NamedTensors final : public DataFiles {
 public:
  explicit NamedTensors(const DataRequest& request)
      : request_(request), fields_(request.needs->inputs.size() + (request.labelled ? 1 : 0)) {}

  absl::Status Append(const SafetensorsFile& file, Notices& notices) {
    const std::string& path = file.path();
    const bool is_first = places_.rows() == 0;
    if (FormatOf(path) == FileFormat::kParquet && file.tensors().empty()) {
      places_.StartFile(path);
      return absl::OkStatus();
    }
    std::vector<TensorInfo> tensors(fields_.size());
    for (size_t field = 0; field < tensors.size(); ++field) {
      MUSTER_ASSIGN_OR_RETURN(tensors[field], FindField(file, request_, field));
    }
    MUSTER_RETURN_IF_ERROR(AppendFile(file, tensors, fields_, places_));
    // The other files have the same shapes.
    if (!is_first) return absl::OkStatus();
    std::vector<std::string> used;
    used.reserve(tensors.size() + 1);
    for (const TensorInfo& tensor : tensors) used.push_back(tensor.name);
    if (request_.spec->loss() != v1::MODEL) used.emplace_back("y");
    NoteUnusedTensors(file, used, notices);
    return FitShapes(path, tensors);
  }

  const RowPlaces& places() const override { return places_; }

  absl::StatusOr<std::vector<Moments>> Measure(const RowList& rows) const override {
    if (!request_.spec->data().standardize()) return std::vector<Moments>();
    MUSTER_ASSIGN_OR_RETURN(const size_t input, StandardizedInput());
    const MappedField* label = request_.spec->loss() == v1::MSE ? &fields_.back() : nullptr;
    for (const MappedField* field : {&fields_[input], label}) {
      if (field == nullptr || field->tensor.width() <= kMaxWidth) continue;
      return Invalid("data.standardize: ", field->name, " has ", field->tensor.width(),
                     " values in a row, and the limit is ", kMaxWidth, "; scale it in the model");
    }
    return MeasureFields(fields_[input], label, rows, places_);
  }

  absl::StatusOr<Preprocessing> Fit(const RowList& /*rows*/, std::span<const Moments> moments,
                                    Notices& /*notices*/) const override {
    Preprocessing result = ClassNamesOf(*request_.spec);
    if (!request_.spec->data().standardize()) return result;
    MUSTER_ASSIGN_OR_RETURN(const size_t input, StandardizedInput());
    FitScalings(fields_[input], moments, result);
    return result;
  }

  absl::StatusOr<Encoded> Encode(const RowList& rows, const Preprocessing& preprocessing,
                                 Notices& /*notices*/) const override {
    std::vector<MappedField> fields = fields_;
    if (!preprocessing.features().empty()) {
      MUSTER_ASSIGN_OR_RETURN(const size_t input, StandardizedInput());
      fields[input].scalings = InputScalings(preprocessing);
    }
    if (request_.labelled) fields.back().scalings = LabelScalings(preprocessing);
    for (const MappedField& field : fields) {
      if (field.scalings.empty()) continue;
      MUSTER_RETURN_IF_ERROR(CheckWidth(request_.paths[0], field, std::ssize(field.scalings)));
    }
    MUSTER_ASSIGN_OR_RETURN(Encoded encoded, EncodeFields(fields, rows, places_));
    encoded.labels_are_tokens = labels_are_tokens_;
    return encoded;
  }

 private:
  absl::Status FitShapes(const std::string& path, const std::vector<TensorInfo>& tensors) {
    const ModelNeeds& needs = *request_.needs;
    ModelFit fit(/*is_table=*/false);
    std::vector<int64_t> sequence_lengths;
    std::optional<int64_t> label_length;
    for (size_t i = 0; i < tensors.size(); ++i) {
      const ModelFit::Shape row(tensors[i].shape.begin() + 1, tensors[i].shape.end());
      const bool is_input = i < needs.inputs.size();
      const absl::StatusOr<FieldNeed> wanted =
          is_input ? fit.Input(needs.inputs[i], row) : fit.Label(*request_.spec, needs.output, row);
      if (!wanted.ok()) {
        return Invalid(path, ": ", tensors[i].name, " has the shape ", ShapeText(tensors[i].shape),
                       ", but ", wanted.status().message());
      }
      fields_[i].field = wanted->field;
      fields_[i].rule = wanted->rule;
      const std::vector<int64_t>& shape = wanted->field.shape;
      if (shape.size() != 1 || shape[0] == 1) continue;
      if (wanted->classes != 0) label_length = shape[0];
      if (is_input && needs.inputs[i].kind == InputKind::kInteger && !wanted->rule.ignorable) {
        sequence_lengths.push_back(shape[0]);
      }
    }
    labels_are_tokens_ = label_length && std::ranges::count(sequence_lengths, *label_length) > 0;
    return absl::OkStatus();
  }

  absl::StatusOr<size_t> StandardizedInput() const {
    const std::vector<InputNeed>& inputs = request_.needs->inputs;
    const auto count = std::ranges::count(inputs, InputKind::kFloating, &InputNeed::kind);
    if (count != 1) {
      return Invalid("data.standardize: needs a model with one floating input, and this one has ",
                     count, "; remove it, and scale the data before saving it");
    }
    return std::ranges::find(inputs, InputKind::kFloating, &InputNeed::kind) - inputs.begin();
  }

  DataRequest request_;
  std::vector<MappedField> fields_;
  RowPlaces places_;
  bool labels_are_tokens_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DataFiles>> MapNamedTensors(const DataRequest& request,
                                                           Notices& notices) {
  const bool trained_on_unequal_rows =
      request.preprocessing != nullptr && request.preprocessing->unequal_rows();
  auto files = std::make_unique<NamedTensors>(request);
  for (const std::string& path : request.paths) {
    Notices told_already;
    MUSTER_ASSIGN_OR_RETURN(
        const SafetensorsFile file,
        MapInputs(path, request, files->places().rows() == 0 ? notices : told_already));
    if (trained_on_unequal_rows || HasUnequalRows(file)) {
      return MapUnequalRows(request, file, notices);
    }
    MUSTER_RETURN_IF_ERROR(files->Append(file, notices));
  }
  return files;
}

}  // namespace muster
