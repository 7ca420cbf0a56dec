#include "worker/model/loss.h"

#include <ATen/core/Reduction.h>
#include <ATen/ops/_log_softmax.h>
#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/nll_loss.h>
#include <ATen/ops/sigmoid.h>
#include <ATen/ops/sub.h>

namespace muster {
namespace {

at::Tensor& GradientOf(Value& output) {
  output.has_gradient = true;
  output.gradient.resize_(output.data.sizes());
  return output.gradient;
}

double Width(const at::Tensor& output) { return static_cast<double>(output.size(1)); }

class CrossEntropy final : public Loss {
  at::Tensor Sum(Value& output, const at::Tensor& labels) const override {
    at::Tensor& gradient = GradientOf(output);
    at::_log_softmax_out(gradient, output.data, 1, /*half_to_float=*/false);
    at::Tensor sum = at::nll_loss(gradient, labels, {}, at::Reduction::Sum);
    gradient.exp_().scatter_(1, labels.unsqueeze(1), -1, "add");
    return sum;
  }

  at::Tensor Correct(const at::Tensor& output, const at::Tensor& labels) const override {
    return output.argmax(1).eq(labels).sum(at::kDouble);
  }
};

class MeanSquaredError final : public Loss {
  at::Tensor Sum(Value& output, const at::Tensor& labels) const override {
    const at::Tensor error = at::sub_out(GradientOf(output), output.data, labels).view(-1);
    const at::Tensor sum = error.dot(error).div_(Width(labels));
    error.mul_(2 / Width(labels));
    return sum;
  }

  bool has_accuracy() const override { return false; }
  at::Tensor Correct(const at::Tensor& /*output*/, const at::Tensor& /*labels*/) const override {
    return {};
  }
};

class BinaryCrossEntropy final : public Loss {
  at::Tensor Sum(Value& output, const at::Tensor& labels) const override {
    at::sigmoid_out(GradientOf(output), output.data).sub_(labels).div_(Width(labels));
    return at::binary_cross_entropy_with_logits(output.data, labels, {}, {}, at::Reduction::Sum)
        .div_(Width(labels));
  }

  at::Tensor Correct(const at::Tensor& output, const at::Tensor& labels) const override {
    return output.gt(0).eq(labels.gt(0.5)).sum(at::kDouble).div_(Width(labels));
  }
};

}  // namespace

std::unique_ptr<Loss> MakeLoss(v1::Loss kind) {
  if (kind == v1::CROSS_ENTROPY) return std::make_unique<CrossEntropy>();
  if (kind == v1::MSE) return std::make_unique<MeanSquaredError>();
  return std::make_unique<BinaryCrossEntropy>();
}

}  // namespace muster
