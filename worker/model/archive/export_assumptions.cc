#include "worker/model/archive/export_assumptions.h"

#include "worker/model/archive/allowed_operators.h"
#include "worker/model/graph/aliases.h"

namespace muster {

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

}  // namespace muster
