#include "worker/model/lost_gradients.h"

#include <algorithm>

#include "common/base/status.h"

namespace muster {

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
    if (!stored.requires_grad || !parameter.in_state_dict) continue;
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

}  // namespace muster
