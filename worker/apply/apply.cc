#include "worker/apply/apply.h"

#include <algorithm>
#include <iostream>
#include <numeric>

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>

#include "common/base/status.h"
#include "common/base/text.h"
#include "worker/apply/output_file.h"
#include "worker/apply/predictions.h"
#include "worker/base/catch_errors.h"
#include "worker/data/file_format.h"
#include "worker/data/loader/job_data.h"
#include "worker/device/select/select_backend.h"
#include "worker/model/built_in.h"
#include "worker/model/executor/executor.h"
#include "worker/model/exported.h"
#include "worker/model/graph/needs.h"
#include "worker/model/model_checks.h"
#include "worker/model/score.h"
#include "worker/state/checkpoint/tensor_files.h"
#include "worker/state/training_state.h"

namespace muster {
namespace {

using Outputs = std::span<Value* const>;

void Notify(std::string_view notice) { std::cerr << "notice: " << Printable(notice) << "\n"; }

// It lasts as long as the process, for the sake of std::terminate.
const Backend* backend = nullptr;

absl::StatusOr<at::Device> EnterDevice(const Application& application) {
  MUSTER_ASSIGN_OR_RETURN(auto selected, SelectBackend(application.device, application.threads));
  backend = selected.release();
  if (backend->devices().size() != 1) return Invalid("--device: name one, such as cpu or cuda:0");
  backend->EnterDevice(0);
  return backend->devices().front();
}

absl::StatusOr<Model> LoadModel(const SavedJob& job, bool predicts) {
  if (!job.spec.model().has_exported()) {
    return BuiltInModel(job.spec.model(), job.preprocessing.inputs(), job.preprocessing.outputs());
  }
  MUSTER_ASSIGN_OR_RETURN(TensorFile weights, TensorFile::Open(job.weights_path));
  const auto read = [weights](const GraphTensor& tensor) -> absl::StatusOr<at::Tensor> {
    const NamedTensor named{.names = tensor.names, .values = at::empty(tensor.shape, tensor.type)};
    MUSTER_RETURN_IF_ERROR(weights.CheckHas(named));
    MUSTER_RETURN_IF_ERROR(weights.Fill(named));
    return named.values;
  };
  MUSTER_ASSIGN_OR_RETURN(
      Model model,
      LoadExportedModel(job.spec, [&](Model& /*model*/) { return ReadWeight(read); }, predicts));
  MUSTER_RETURN_IF_ERROR(model.evaluation_problem);
  return model;
}

absl::StatusOr<JobData> LoadData(const Application& application, const Model& model,
                                 bool labelled) {
  const SavedJob& job = application.job;
  MUSTER_ASSIGN_OR_RETURN(JobData data, LoadNewData(application.data_path, job.spec, model.Needs(),
                                                    job.preprocessing, labelled));
  std::ranges::for_each(data.notices, Notify);
  return data;
}

absl::Status ForEachPass(const Application& application, const Model& model,
                         const Dataset& examples, at::Device device,
                         absl::FunctionRef<absl::Status(Outputs, const Batch&)> visit) {
  const v1::JobSpec& spec = application.job.spec;
  const int devices = spec.has_virtual_devices() ? spec.virtual_devices() : spec.workers().min();
  const int64_t most =
      std::min(application.batch_size > 0 ? application.batch_size
                                          : RowsToScoreAtOnce(spec, std::max(devices, 1)),
               model.rows.most);
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  const FlatLayout layout(&model.training, {});
  const TrainingState state(&layout, device, /*slots=*/1);
  MUSTER_RETURN_IF_ERROR(ReadTensors(application.job.weights_path, state.View().model));

  Executor executor(model.evaluation, state.tensors(), {},
                    {.device = device, .bfloat16 = spec.precision() == v1::BFLOAT16});
  Batch batch(&examples, device);
  std::vector<int64_t> rows;
  try {
    for (int64_t first = 0; first < examples.rows(); first += most) {
      rows.resize(std::min(most, examples.rows() - first));
      std::iota(rows.begin(), rows.end(), first);
      batch.Gather(rows);
      executor.Forward(batch.Deliver(), {.seed = static_cast<uint64_t>(first)});
      MUSTER_RETURN_IF_ERROR(visit(executor.outputs(), batch));
    }
  } catch (const ModelError& error) {
    return Refused("with --batch-size ", most, ", ", error.what());
  }
  return absl::OkStatus();
}

// The first output with a row for each of the input's.
absl::StatusOr<size_t> PredictionIndex(const Graph& graph, v1::Loss loss) {
  if (loss != v1::MODEL) return 0;
  for (size_t index = 1; index < graph.outputs.size(); ++index) {
    const std::vector<Extent>& shape = graph.values[graph.outputs[index]].shape;
    if (!shape.empty() && CountsRows(graph, shape[0])) return index;
  }
  return Refused(
      "the job has `loss: model`, and its model returns no output with a row for each input row; "
      "use `muster eval` for its loss, load the weights in Python with muster.load, or train a "
      "model that returns its predictions after the loss");
}

}  // namespace

absl::Status CheckDevice() {
  const std::optional<DeviceFault> fault = backend == nullptr ? std::nullopt : backend->FindFault();
  if (!fault) return absl::OkStatus();
  if (!fault->caused_by_model) return Refused(fault->description);
  return Refused("the model failed on ", fault->description,
                 "; the usual cause is an index out of range, and --device cpu names the module");
}

absl::StatusOr<v1::Validation> Evaluate(const Application& application) {
  const SavedJob& job = application.job;
  MUSTER_ASSIGN_OR_RETURN(const at::Device device, EnterDevice(application));
  MUSTER_ASSIGN_OR_RETURN(Model model, LoadModel(job, /*predicts=*/false));
  MUSTER_ASSIGN_OR_RETURN(const JobData data, LoadData(application, model, /*labelled=*/true));
  MUSTER_RETURN_IF_ERROR(ConfirmLossCount(data, model));
  const std::unique_ptr<Loss> loss = MakeLoss(job.spec.loss());
  Score score(loss.get(), device);
  MUSTER_RETURN_IF_ERROR(ForEachPass(application, model, *data.train, device,
                                     [&](Outputs outputs, const Batch& batch) {
                                       score.Add(outputs, batch);
                                       return absl::OkStatus();
                                     }));
  if (!job.preprocessing.label().scale().empty()) Notify("the loss is in standardized units");
  v1::Validation result = score.Result(data.labels_are_tokens);
  result.set_step(job.step);
  return result;
}

absl::Status Predict(const Application& application, const std::string& path) {
  const SavedJob& job = application.job;
  MUSTER_ASSIGN_OR_RETURN(const at::Device device, EnterDevice(application));
  MUSTER_ASSIGN_OR_RETURN(const Model model, LoadModel(job, /*predicts=*/true));
  MUSTER_ASSIGN_OR_RETURN(const size_t index, PredictionIndex(model.evaluation, job.spec.loss()));
  OutputFile file;
  if (!path.empty()) MUSTER_RETURN_IF_ERROR(file.Open(path));
  MUSTER_ASSIGN_OR_RETURN(const JobData data, LoadData(application, model, /*labelled=*/false));

  const bool raw = FormatOf(path) == FileFormat::kSafetensors;
  if (raw && !job.preprocessing.label().scale().empty()) {
    Notify(
        "the outputs are in standardized units: multiply them by label.scale of "
        "preprocessing.json, and add label.mean");
  }
  const std::unique_ptr<Predictions> predictions =
      raw ? RawPredictions(data.train->rows())
          : CsvPredictions(job.spec.loss(), job.preprocessing.label());
  MUSTER_RETURN_IF_ERROR(ForEachPass(
      application, model, *data.train, device,
      [&](Outputs outputs, const Batch& /*batch*/) -> absl::Status {
        MUSTER_ASSIGN_OR_RETURN(const auto bytes, predictions->Next(outputs[index]->tensor()));
        return file.Write(bytes);
      }));
  return file.Finish();
}

}  // namespace muster
