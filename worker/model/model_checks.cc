#include "worker/model/model_checks.h"

#include <algorithm>
#include <set>

#include "common/base/status.h"
#include "common/spec/strategy_kind.h"
#include "worker/base/catch_errors.h"
#include "worker/model/additivity.h"
#include "worker/model/graph/row_mixing.h"
#include "worker/model/padding_use.h"

namespace muster {
namespace {

// The executor checks each pass too. This finds a misfit before the first step.
absl::Status CheckGuards(const Graph& graph, const Dataset& examples, const v1::JobSpec& spec) {
  int64_t rows = std::min<int64_t>(spec.batch_size(), examples.rows());
  if (spec.has_micro_batch_size()) rows = std::min<int64_t>(rows, spec.micro_batch_size());
  std::vector<std::vector<int64_t>> shapes;
  for (const Field& field : examples.fields()) {
    shapes.push_back({rows});
    std::ranges::copy(field.shape, std::back_inserter(shapes.back()));
  }
  absl::Status status = graph.CheckShapes(shapes);
  if (graph.guards.empty() || !examples.has_unequal_rows()) return status;
  // Any row may be the longest of its pass.
  std::set<std::vector<std::vector<int64_t>>> seen;
  for (int64_t row = 0; row < examples.rows() && status.ok(); ++row) {
    for (size_t field = 0; field < shapes.size(); ++field) {
      const std::optional<Padding>& padding = examples.fields()[field].padding;
      if (padding) shapes[field][1] = std::max(examples.Length(field, row), padding->least);
    }
    if (seen.insert(shapes).second) status = graph.CheckShapes(shapes);
  }
  return status;
}

absl::Status FindNeedOfWholeBatch(const v1::JobSpec& spec, const JobData& data, Model& model) {
  if (model.training.normalizes_whole_batch) {
    model.needs_whole_batch = "the model's SyncBatchNorm takes its statistics over the whole batch";
    return absl::OkStatus();
  }
  const bool returns_loss = spec.loss() == v1::MODEL;
  const bool has_several_counts =
      model.loss_count == LossCount::kSeveral ||
      (model.loss_count == LossCount::kSeveralIfIgnored && data.has_ignored_labels);
  if (!has_several_counts && !MixesRows(model.trial->graph())) {
    MUSTER_ASSIGN_OR_RETURN(const bool adds_up, AddsUpOverRows(model, returns_loss, data));
    if (adds_up) return absl::OkStatus();
  }
  model.needs_whole_batch =
      returns_loss ? "the model's loss does not add up over parts of a batch (if it is a mean over "
                     "anything but the rows, return that count after the loss)"
                   : "the model's output for a row depends on the other rows of its batch";
  return absl::OkStatus();
}

absl::Status FindNeedOfPadding(const v1::JobSpec& spec, const JobData& data, Model& model) {
  for (const Dataset* rows : {data.train.get(), data.validation.get()}) {
    if (rows == nullptr || rows->rows() == 0 || !rows->has_unequal_rows()) continue;
    if (!model.needs_whole_batch.empty()) break;
    MUSTER_ASSIGN_OR_RETURN(model.padding, FindPaddingUse(model, *rows, spec.loss() == v1::MODEL));
    model.notices.emplace_back(
        model.padding.longest_joined > 0 ? "rows of unequal length are laid end to end"
        : model.padding.ignores_padding
            ? "rows of unequal length are grouped by length"
            : "padding changes the model's result, so rows are padded to the longest of their "
              "batch; a model that masks it trains faster");
    break;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckNoGradientIsLost(const Model& model) {
  if (!model.archive || model.archive->checked()) return absl::OkStatus();
  if (!model.used_without_gradient.empty()) {
    return Invalid("the loss uses ", model.used_without_gradient.front(),
                   " only in a block without gradients, which is also how torch.export records "
                   "reentrant checkpointing and all after it; export without checkpointing and set "
                   "model.recompute, "
                   "or give the parameter requires_grad=False, or use muster.export");
  }
  const std::vector<GraphTensor>& tensors = model.training.tensors;
  for (const GraphTensor& parameter : tensors) {
    const StoredTensor& stored = model.archive->tensors().at(parameter.names.front());
    if (!stored.requires_grad || stored.absent || !parameter.in_state_dict) continue;
    for (const GraphTensor& copy : tensors) {
      if (copy.in_state_dict || copy.shape != parameter.shape || copy.type != parameter.type)
        continue;
      MUSTER_ASSIGN_OR_RETURN(const at::Tensor values, model.archive->Read(stored));
      // An attribute of zeros or ones may equal a parameter that is in use by chance. What a list
      // holds gets no name of its own.
      const bool by_chance = parameter.role == TensorRole::kTrained &&
                             !copy.names.front().starts_with("lifted_tensor") &&
                             (values.numel() == 0 || values.min().equal(values.max()));
      if (by_chance || !values.equal(copy.constant)) continue;
      return Invalid("the graph has a fixed copy of ", parameter.names.front(),
                     ", as happens to a parameter that forward takes from a Python list or dict; "
                     "use the module's attribute or an nn.ParameterList, or use muster.export");
    }
  }
  return absl::OkStatus();
}

absl::Status ConfirmLossCount(const JobData& data, Model& model) {
  if (model.loss_count != LossCount::kComputed) return absl::OkStatus();
  return CatchErrors([&]() -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(const bool fits, CountFitsEachRow(model, data));
    if (fits) return absl::OkStatus();
    model.loss_count = LossCount::kSeveral;
    model.training.outputs.resize(1);
    std::vector<int>& outputs = model.evaluation.outputs;
    outputs.erase(outputs.begin() + 1, outputs.end() - (model.comparison ? 2 : 0));
    return absl::OkStatus();
  });
}

absl::Status CheckExportedModel(const v1::JobSpec& spec, const JobData& data, Model& model) {
  const std::string place = "model.exported: " + spec.model().exported().path();
  MUSTER_RETURN_IF_ERROR(At(place, CheckNoGradientIsLost(model)));
  MUSTER_RETURN_IF_ERROR(At("data.train", CheckGuards(model.training, *data.train, spec)));
  if (data.validation != nullptr) {
    MUSTER_RETURN_IF_ERROR(At(place, model.evaluation_problem));
    MUSTER_RETURN_IF_ERROR(
        At("data.validation", CheckGuards(model.evaluation, *data.validation, spec)));
  }
  MUSTER_RETURN_IF_ERROR(ConfirmLossCount(data, model));
  const bool has_small_passes =
      spec.has_micro_batch_size() && spec.micro_batch_size() < spec.batch_size();
  // Without groups, each partition has a batch of its own on one device. Only a validation is
  // shared out.
  if (Averages(spec) && !HasGroups(spec) && !has_small_passes && data.validation == nullptr &&
      !data.train->has_unequal_rows()) {
    return absl::OkStatus();
  }
  MUSTER_RETURN_IF_ERROR(CatchErrors([&] { return FindNeedOfWholeBatch(spec, data, model); }));
  MUSTER_RETURN_IF_ERROR(CatchErrors([&] { return FindNeedOfPadding(spec, data, model); }));
  if (model.needs_whole_batch.empty() || !has_small_passes || spec.has_virtual_devices()) {
    return absl::OkStatus();
  }
  return Invalid("micro_batch_size: would change the result, since ", model.needs_whole_batch,
                 "; remove it",
                 Averages(spec) ? "" : ", or set virtual_devices to train on such parts anyway");
}

}  // namespace muster
