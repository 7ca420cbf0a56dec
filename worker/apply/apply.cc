#include "worker/apply/apply.h"

#include <algorithm>
#include <iostream>
#include <numeric>

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/spec/output_layout.h"
#include "worker/apply/output_file.h"
#include "worker/apply/predictions.h"
#include "worker/apply/unlabelled.h"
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

absl::StatusOr<JobData> LoadData(const Application& application, const ModelNeeds* needs,
                                 bool labelled) {
  const SavedJob& job = application.job;
  MUSTER_ASSIGN_OR_RETURN(JobData data, LoadNewData(application.data_path, job.spec, needs,
                                                    job.preprocessing, labelled));
  std::ranges::for_each(data.notices, Notify);
  return data;
}

absl::Status ReadWeights(const SavedJob& job, const TrainingState& state) {
  const std::vector<NamedTensor> tensors = state.View().model;
  MUSTER_RETURN_IF_ERROR(ReadTensors(job.weights_path, tensors));
  if (job.average_path.empty()) return absl::OkStatus();
  MUSTER_ASSIGN_OR_RETURN(const TensorFile file, TensorFile::Open(job.average_path));
  for (NamedTensor tensor : tensors) {
    if (tensor.role != TensorRole::kTrained) continue;
    tensor.names = {absl::StrCat(tensor.names.front(), layout::kAverageSuffix)};
    MUSTER_RETURN_IF_ERROR(file.CheckHas(tensor));
    MUSTER_RETURN_IF_ERROR(file.Fill(tensor));
  }
  return absl::OkStatus();
}

// `unlabelled` is null if the examples have all of the model's inputs.
absl::Status ForEachPass(const Application& application, const Model& model,
                         const Dataset& examples, const UnlabelledInputs* unlabelled,
                         at::Device device,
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
  MUSTER_RETURN_IF_ERROR(ReadWeights(application.job, state));

  Executor executor(model.evaluation, state.tensors(), {},
                    {.device = device, .bfloat16 = spec.precision() == v1::BFLOAT16});
  Batch batch(&examples, device);
  std::vector<int64_t> rows;
  try {
    for (int64_t first = 0; first < examples.rows(); first += most) {
      rows.resize(std::min(most, examples.rows() - first));
      std::iota(rows.begin(), rows.end(), first);
      ReadRowsAhead(examples, {first, std::min(first + (2 * most), examples.rows())});
      batch.Gather(rows);
      const RandomKey key{.seed = static_cast<uint64_t>(first)};
      unlabelled == nullptr ? executor.Forward(batch.Deliver(), key)
                            : executor.Forward(unlabelled->Complete(batch.Deliver()), key);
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
  if (const std::optional<size_t> index = FindReturnedPredictions(graph)) return *index;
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
  MUSTER_ASSIGN_OR_RETURN(JobData data, LoadData(application, model.Needs(), /*labelled=*/true));
  MUSTER_RETURN_IF_ERROR(ConfirmLossCount(data, model));
  const std::unique_ptr<Loss> loss = MakeLoss(job.spec, job.preprocessing.label());
  data.preprocessing = job.preprocessing;
  MUSTER_ASSIGN_OR_RETURN(const MetricPlan plan,
                          PlanMetrics(job.spec, model, data, data.train.get()));
  Score score(loss.get(), &plan, device);
  MUSTER_RETURN_IF_ERROR(ForEachPass(application, model, *data.train, /*unlabelled=*/nullptr,
                                     device, [&](Outputs outputs, const Batch& batch) {
                                       score.Add(outputs, batch);
                                       return absl::OkStatus();
                                     }));
  if (!job.preprocessing.label().scale().empty()) Notify("the loss is in standardized units");
  MUSTER_ASSIGN_OR_RETURN(
      v1::Validation result,
      score.Result({.sum = [](std::span<double>) { return absl::OkStatus(); }}));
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
  const UnlabelledInputs inputs(&model, model.evaluation.outputs[index]);
  MUSTER_ASSIGN_OR_RETURN(const JobData data,
                          LoadData(application, inputs.needs(), /*labelled=*/false));

  const bool raw = FormatOf(path) == FileFormat::kSafetensors;
  if (raw && !job.preprocessing.label().scale().empty()) {
    Notify(
        "the outputs are in standardized units: multiply them by label.scale of "
        "preprocessing.json, and add label.mean");
  }
  const std::unique_ptr<Predictions> predictions =
      raw ? RawPredictions(data.train->rows())
          : CsvPredictions(job.spec.loss(), job.preprocessing.label(), data.train->images());
  MUSTER_RETURN_IF_ERROR(ForEachPass(
      application, model, *data.train, &inputs, device,
      [&](Outputs outputs, const Batch& /*batch*/) -> absl::Status {
        MUSTER_ASSIGN_OR_RETURN(const auto bytes, predictions->Next(outputs[index]->tensor()));
        return file.Write(bytes);
      }));
  return file.Finish();
}

}  // namespace muster
