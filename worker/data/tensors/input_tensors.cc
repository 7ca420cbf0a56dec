#include "worker/data/tensors/input_tensors.h"

#include "common/base/status.h"
#include "worker/data/file_format.h"
#include "worker/data/tensors/parquet_tensors.h"

namespace muster {

absl::StatusOr<SafetensorsFile> MapInputs(const std::string& path, const DataRequest& request,
                                          Notices& notices) {
  return FormatOf(path) == FileFormat::kParquet ? CopyInputColumns(path, request, notices)
                                                : SafetensorsFile::Map(path);
}

absl::StatusOr<TensorInfo> FindField(const SafetensorsFile& file, const DataRequest& request,
                                     size_t field) {
  const std::vector<InputNeed>& inputs = request.needs->inputs;
  const bool is_input = field < inputs.size();
  absl::StatusOr<TensorInfo> tensor = file.Find(is_input ? inputs[field].name : "y");
  if (tensor.ok()) return tensor;
  if (!is_input) {
    return Invalid(tensor.status().message(),
                   file.Find("labels").ok()
                       ? "; rename labels to y, or use `loss: model` if the model takes them"
                       : "; save the labels as y");
  }
  if (inputs.size() == 1 && file.Find("x").ok()) return file.Find("x");
  return Invalid(tensor.status().message(),
                 "; save a tensor for each of the model's inputs, under its name in forward");
}

}  // namespace muster
