#include "worker/optim/matrices.h"

#include <algorithm>

#include "common/base/status.h"
#include "worker/optim/hidden_weights.h"
#include "worker/optim/parameter_groups.h"

namespace muster {

absl::StatusOr<std::vector<Matrix>> ChooseMatrices(const v1::Optimizer& optimizer,
                                                   const FlatLayout& layout,
                                                   std::vector<std::string>& notices) {
  std::vector<Matrix> matrices;
  if (!optimizer.has_muon()) return matrices;
  const std::vector<GraphTensor>& tensors = layout.graph().tensors;
  const auto& patterns = optimizer.muon().match();
  const std::vector<bool> hidden = FindHiddenWeights(layout.graph());
  for (const FlatLayout::Entry& entry : layout.entries()) {
    const GraphTensor& tensor = tensors[entry.tensor];
    const bool chosen = patterns.empty() ? hidden[entry.tensor] : MatchesAny(patterns, tensor);
    if (!chosen || tensor.shape.size() != 2 || entry.size == 0) continue;
    matrices.push_back(
        {entry.tensor, entry.layer, entry.values(), tensor.shape[0], tensor.shape[1]});
  }

  for (const std::string& pattern : patterns) {
    const auto has_name = [&](const Matrix& it) { return Matches(pattern, tensors[it.tensor]); };
    if (std::ranges::any_of(matrices, has_name)) continue;
    return Invalid("optimizer.muon.match: no trained parameter of two dimensions matches ", pattern,
                   "; patterns match whole names, such as ",
                   tensors[layout.entries().front().tensor].names.front());
  }
  if (matrices.empty()) {
    return Invalid(
        "optimizer.muon: the model trains no linear layer other than its output; name the "
        "matrices in optimizer.muon.match, or use adamw");
  }
  notices.push_back(absl::StrCat("Muon has ", matrices.size(), " of the ", layout.entries().size(),
                                 " trained tensors, and AdamW the rest"));
  return matrices;
}

}  // namespace muster
