#include "worker/model/executor/value.h"

#include <utility>

namespace muster {

at::Tensor& Value::StartGradient() {
  has_gradient = true;
  if (!gradient.defined()) gradient = tensor().new_empty({0}, at::kFloat);
  if (gradient.sizes() != tensor().sizes()) gradient.resize_(tensor().sizes());
  return gradient;
}

at::Tensor& Value::GradientToAddTo() {
  if (std::exchange(borrowed, false)) gradient = gradient.clone(at::MemoryFormat::Contiguous);
  return gradient;
}

void Value::AddGradient(const at::Tensor& contribution) {
  if (contribution.is_sparse()) {
    (has_gradient ? gradient : StartGradient().zero_()).add_(contribution);
  } else if (has_gradient && borrowed) {
    gradient = gradient.add(contribution);
  } else if (has_gradient) {
    gradient.add_(contribution);
  } else if (gradient.defined() && gradient.sizes() == contribution.sizes()) {
    gradient.copy_(contribution);
  } else {
    gradient = contribution;
    borrowed = true;
  }
  has_gradient = true;
}

void Value::ClearGradient() {
  has_gradient = false;
  if (std::exchange(borrowed, false)) gradient.reset();
}

}  // namespace muster
