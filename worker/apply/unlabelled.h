#pragma once

#include <span>
#include <vector>

#include <ATen/core/Tensor.h>

#include "worker/model/model.h"

namespace muster {

// Lets a model with its own loss predict for rows without labels. Inputs on which its predictions
// do not depend are not asked of the data, and get zeros.
class UnlabelledInputs {
 public:
  // `output` is the evaluation graph's value that is wanted. `model` must outlive this.
  UnlabelledInputs(const Model* model, int output);

  // What the data must hold. Null for a built-in model.
  const ModelNeeds* needs() const { return model_->archive ? &needs_ : nullptr; }

  // Returns all of the model's inputs, given those of needs().
  std::vector<at::Tensor> Complete(std::span<const at::Tensor> given) const;

 private:
  const Model* model_;
  std::vector<size_t> unused_;
  ModelNeeds needs_;
};

}  // namespace muster
