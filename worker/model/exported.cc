#include "worker/model/exported.h"

#include <algorithm>
#include <filesystem>

#include <absl/strings/str_join.h>

#include "common/base/status.h"
#include "common/spec/metrics_spec.h"
#include "common/spec/output_layout.h"
#include "common/spec/strategy_kind.h"
#include "worker/model/archive/allowed_operators.h"
#include "worker/model/archive/fuse.h"
#include "worker/model/archive/program.h"
#include "worker/model/description.h"
#include "worker/model/fuse_loss.h"
#include "worker/model/graph/aliases.h"
#include "worker/model/graph/evaluation_mode.h"
#include "worker/model/graph/layers.h"
#include "worker/model/graph/needs.h"
#include "worker/model/graph/roles.h"
#include "worker/model/label_use.h"
#include "worker/model/loss_count.h"
#include "worker/model/model_checks.h"

namespace muster {
namespace {

constexpr size_t kMaxNamesShown = 8;

bool HasScalarSecond(const Graph& graph) {
  return graph.outputs.size() > 1 && graph.values[graph.outputs[1]].shape.empty();
}

// Takes out what held for the export, but need not hold on another device or in a flat buffer:
// that strides allow a view, and that a gradient may be sparse.
void DropExportAssumptions(Graph& graph) {
  const Aliases aliases(graph);
  const c10::FunctionSchema* reshape = NodeFor("torch.ops.aten.reshape.default")->schema;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    Node& node = graph.nodes[index];
    if (Argument* sparse = node.Find("sparse")) *sparse = Argument::Constant(false);
    if (node.op != "view" || node.Find("size") == nullptr || node.Results().empty()) continue;
    // A copy does as well as a view if neither is changed afterwards.
    if (aliases.LastChange(node.Results().front()) < index) node.schema = reshape;
  }
}

absl::StatusOr<Graph> Prepare(Graph graph, const Archive& archive,
                              std::vector<std::string>& notices) {
  MUSTER_ASSIGN_OR_RETURN(std::vector<std::string> unused, AssignRoles(graph));
  if (!unused.empty()) {
    const bool cut = unused.size() > kMaxNamesShown;
    if (cut) unused.resize(kMaxNamesShown);
    notices.push_back(
        absl::StrCat("the loss does not depend on these parameters, which stay as they are: ",
                     absl::StrJoin(unused, ", "), cut ? ", ..." : ""));
  }
  // Such as an accuracy, or one term of the loss.
  while (HasScalarSecond(graph) && DependsOnTraining(graph, graph.outputs[1])) {
    graph.outputs.erase(graph.outputs.begin() + 1);
    notices.emplace_back(
        "a scalar output that depends on the weights is no count, and is not used");
  }
  DropExportAssumptions(graph);
  for (GraphTensor& tensor : graph.tensors) {
    if (tensor.in_state_dict) continue;
    MUSTER_ASSIGN_OR_RETURN(tensor.constant, archive.Read(archive.tensors().at(tensor.names[0])));
  }
  return graph;
}

absl::Status ReadTraining(const Archive& archive, const v1::JobSpec& spec, Model& model) {
  MUSTER_ASSIGN_OR_RETURN(Graph program, ReadProgram(archive.program(), archive.tensors()));
  model.used_without_gradient = UsedOnlyWithoutGradient(program);
  MUSTER_ASSIGN_OR_RETURN(model.training, Prepare(std::move(program), archive, model.notices));
  const Graph& graph = model.training;
  if (ExportedForEvaluation(graph) && !spec.model().exported().allow_eval_mode()) {
    return Invalid(
        "was exported in evaluation mode, so it would train without dropout and with frozen "
        "BatchNorm statistics; call module.train() before exporting, or set "
        "model.exported.allow_eval_mode");
  }
  MUSTER_ASSIGN_OR_RETURN(model.rows, RowsOf(graph));
  MUSTER_ASSIGN_OR_RETURN(model.needs, NeedsOf(graph, spec.loss() == v1::MODEL));
  if (std::ranges::count(graph.tensors, TensorRole::kTrained, &GraphTensor::role) == 0) {
    // PyTorch records all that follows a reentrant checkpoint as being without gradients.
    MUSTER_RETURN_IF_ERROR(CheckNoGradientIsLost(model));
    return Invalid("no parameter that requires a gradient affects the model's first output");
  }
  model.description = DescribeExported(graph);
  MUSTER_ASSIGN_OR_RETURN(model.graph_files[std::string(layout::kGraph)], archive.WithoutWeights());
  return absl::OkStatus();
}

absl::Status ReadEvaluation(const Archive& archive, Model& model) {
  std::vector<std::string> told_already;
  MUSTER_ASSIGN_OR_RETURN(Graph program, ReadProgram(archive.program(), archive.tensors()));
  MUSTER_ASSIGN_OR_RETURN(model.evaluation, Prepare(std::move(program), archive, told_already));
  MUSTER_ASSIGN_OR_RETURN(const Extent rows, RowsOf(model.evaluation));
  model.rows.most = std::min(model.rows.most, rows.most);
  const auto state = [](const Graph& graph) {
    std::map<std::string, std::vector<int64_t>> shapes;
    for (const GraphTensor& tensor : graph.tensors) {
      if (tensor.in_state_dict) shapes[tensor.names.front()] = tensor.shape;
    }
    return shapes;
  };
  if (state(model.evaluation) != state(model.training) ||
      !std::ranges::equal(model.evaluation.inputs, model.training.inputs, {}, &Graph::Input::name,
                          &Graph::Input::name)) {
    return Invalid("has other weights or inputs than the training graph; export both together");
  }
  MUSTER_ASSIGN_OR_RETURN(model.graph_files[std::string(layout::kEvaluationGraph)],
                          archive.WithoutWeights());
  return absl::OkStatus();
}

absl::Status CheckDrawsNothing(const Graph& switched) {
  const auto node = std::ranges::find_if(switched.nodes, &Node::DrawsRandomNumbers);
  if (node == switched.nodes.end()) return absl::OkStatus();
  return Invalid("the model draws random numbers with ", node->Place(),
                 ", and only its evaluation graph can tell whether it still does after eval(); "
                 "export it with muster.export, or name an export of module.eval() in "
                 "model.exported.evaluation_path, which a job's output keeps as ",
                 layout::kEvaluationGraph);
}

absl::StatusOr<Model> Load(const v1::JobSpec& spec) {
  const v1::Model::Exported& exported = spec.model().exported();
  Model model;
  MUSTER_ASSIGN_OR_RETURN(const Archive archive, Archive::Open(exported.path()));
  model.archive = archive;
  MUSTER_RETURN_IF_ERROR(At(exported.path(), ReadTraining(archive, spec, model)));

  std::string path = exported.evaluation_path();
  if (path.empty() && !archive.evaluation_file().empty()) {
    path = std::filesystem::path(exported.path())
               .replace_filename(std::filesystem::path(archive.evaluation_file()).filename());
  }
  if (path.empty()) {
    model.evaluation = model.training;
    SwitchToEvaluation(model.evaluation);
    model.evaluation_problem = CheckDrawsNothing(model.evaluation);
    return model;
  }
  MUSTER_ASSIGN_OR_RETURN(const Archive second, At("its evaluation graph", Archive::Open(path)));
  MUSTER_RETURN_IF_ERROR(At(path, ReadEvaluation(second, model)));
  return model;
}

}  // namespace

absl::StatusOr<Model> LoadExportedModel(const v1::JobSpec& spec, const FindWeights& find_weights,
                                        bool predicts) {
  MUSTER_ASSIGN_OR_RETURN(Model model, At("model.exported", Load(spec)));
  const bool returns_loss = spec.loss() == v1::MODEL;
  for (Graph* graph : {&model.evaluation, &model.training}) {
    if (!returns_loss || HasScalarSecond(*graph)) continue;
    model.loss_count = AddLossCount(*graph);
  }
  if (returns_loss && !predicts && HasMetricsBesideLoss(spec)) {
    const bool for_classes = std::ranges::none_of(spec.metrics(), IsRegressionMetric);
    MUSTER_ASSIGN_OR_RETURN(model.comparison,
                            At("metrics", FindComparison(model.evaluation, for_classes)));
  }
  if (returns_loss && predicts) KeepOnlyPredictions(model.evaluation);
  // The other outputs are for predicting. In training they would only hold memory.
  for (Graph* graph : {&model.training, &model.evaluation}) {
    if (graph == &model.evaluation && predicts) continue;
    graph->outputs.resize(returns_loss && HasScalarSecond(*graph) ? 2 : 1);
    if (graph == &model.evaluation && model.comparison) {
      graph->outputs.push_back(model.comparison->predictions);
      graph->outputs.push_back(model.comparison->labels);
    }
    // A balancing ordering needs the gradient of each layer's result.
    if (returns_loss && BalancingOf(spec) == nullptr) FuseOwnLoss(*graph);
  }

  MUSTER_ASSIGN_OR_RETURN(ReadWeight read_weight, find_weights(model));
  model.trial = std::make_shared<Trial>(model.training, std::move(read_weight));
  model.needs.find_label_use = [trial = model.trial, inputs = model.needs.inputs](LabelTrial row) {
    const InputNeed& labels = inputs[row.labels];
    return FindLabelUse(*trial, labels, std::move(row));
  };
  for (Graph* graph : {&model.training, &model.evaluation}) {
    FuseGelu(*graph);
    CutIntoLayers(*graph);
  }
  return model;
}

}  // namespace muster
