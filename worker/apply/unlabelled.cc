#include "worker/apply/unlabelled.h"

#include <map>
#include <ranges>

namespace muster {

UnlabelledInputs::UnlabelledInputs(const Model* model, int output)
    : model_(model), unused_(InputsUnusedBy(model->evaluation, output)), needs_(model->needs) {
  if (unused_.size() == model->evaluation.inputs.size()) unused_.clear();
  for (const size_t index : unused_ | std::views::reverse) {
    needs_.inputs.erase(needs_.inputs.begin() + static_cast<ptrdiff_t>(index));
  }
}

std::vector<at::Tensor> UnlabelledInputs::Complete(std::span<const at::Tensor> given) const {
  std::map<std::string, int64_t> sizes;
  for (size_t index = 0; index < needs_.inputs.size(); ++index) {
    for (int64_t dimension = 1; const Extent& extent : needs_.inputs[index].shape) {
      sizes[extent.symbol] = given[index].size(dimension++);
    }
  }
  sizes.erase("");
  std::vector<at::Tensor> inputs(given.begin(), given.end());
  for (const size_t index : unused_) {
    std::vector<int64_t> shape = {given.front().size(0)};
    for (const Extent& extent : model_->needs.inputs[index].shape) {
      shape.push_back(sizes.contains(extent.symbol) ? sizes[extent.symbol]
                                                    : std::max<int64_t>(extent.least, 1));
    }
    inputs.insert(inputs.begin() + static_cast<ptrdiff_t>(index), given.front().new_zeros(shape));
  }
  return inputs;
}

}  // namespace muster
