#include "worker/model/loss.h"

#include <algorithm>

#include <ATen/core/Reduction.h>
#include <ATen/ops/_log_softmax.h>
#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/sigmoid.h>
#include <ATen/ops/sub.h>

#include "worker/data/model_needs.h"

namespace muster {
namespace {

using Outputs = std::span<Value* const>;

// Losses are computed in float32, as under PyTorch's autocast.
at::Tensor InFloat(const Value& output) {
  const at::Tensor& values = output.tensor();
  return values.scalar_type() == at::kFloat ? values : values.to(at::kFloat);
}

double Rows(const Batch& batch) { return static_cast<double>(batch.rows()); }
double Width(const Batch& batch) {
  return static_cast<double>(batch.labels().numel()) / Rows(batch);
}

at::Tensor LabelsLike(const at::Tensor& output, const Batch& batch) {
  const at::Tensor& labels = batch.labels();
  return labels.sizes() == output.sizes() ? labels : labels.view(output.sizes());
}

int64_t ClassDimension(const at::Tensor& logits, const at::Tensor& labels) {
  const int64_t last = logits.dim() - 1;
  if (logits.sizes().slice(0, last) == labels.sizes()) return last;
  TORCH_CHECK(logits.dim() > 2 && logits.select(1, 0).sizes() == labels.sizes(),
              "an output of the shape ", logits.sizes(), " does not fit labels of the shape ",
              labels.sizes());
  return 1;
}

class CrossEntropy final : public Loss {
  LossSum Sum(Outputs outputs, const Batch& batch) const override {
    const at::Tensor logits = InFloat(*outputs[0]);
    const int64_t classes = ClassDimension(logits, batch.labels());
    const std::span on_host(batch.host_labels().const_data_ptr<int64_t>(), batch.labels().numel());
    const int64_t ignored = std::ranges::count(on_host, kIgnoredLabel);
    const at::Tensor labels = batch.labels().unsqueeze(classes);
    const at::Tensor places = ignored > 0 ? labels.clamp_min(0) : labels;

    at::Tensor& gradient = outputs[0]->StartGradient();
    at::_log_softmax_out(gradient, logits, classes, /*half_to_float=*/false);
    const at::Tensor chosen = gradient.gather(classes, places);
    gradient.exp_().scatter_(classes, places, -1, "add");
    if (ignored > 0) {
      const at::Tensor mask = labels.eq(kIgnoredLabel);
      chosen.masked_fill_(mask, 0);
      gradient.masked_fill_(mask, 0);
    }
    return {chosen.sum().neg_(), static_cast<double>(std::ssize(on_host) - ignored)};
  }

  bool has_accuracy() const override { return true; }
  at::Tensor Correct(const at::Tensor& output, const Batch& batch) const override {
    return output.argmax(ClassDimension(output, batch.labels()))
        .eq(batch.labels())
        .sum(at::kDouble);
  }
};

// For this and the next, a row's loss is the mean over its outputs.
class MeanSquaredError final : public Loss {
  LossSum Sum(Outputs outputs, const Batch& batch) const override {
    const at::Tensor output = InFloat(*outputs[0]);
    const at::Tensor error =
        at::sub_out(outputs[0]->StartGradient(), output, LabelsLike(output, batch)).view(-1);
    const at::Tensor sum = error.dot(error).div_(Width(batch));
    error.mul_(2 / Width(batch));
    return {sum, Rows(batch)};
  }
};

class BinaryCrossEntropy final : public Loss {
  LossSum Sum(Outputs outputs, const Batch& batch) const override {
    const at::Tensor logits = InFloat(*outputs[0]);
    const at::Tensor labels = LabelsLike(logits, batch);
    at::sigmoid_out(outputs[0]->StartGradient(), logits).sub_(labels).div_(Width(batch));
    return {at::binary_cross_entropy_with_logits(logits, labels, {}, {}, at::Reduction::Sum)
                .div_(Width(batch)),
            Rows(batch)};
  }

  bool has_accuracy() const override { return true; }
  at::Tensor Correct(const at::Tensor& output, const Batch& batch) const override {
    return output.gt(0).eq(LabelsLike(output, batch).gt(0.5)).sum(at::kDouble).div_(Width(batch));
  }
};

class ModelsOwn final : public Loss {
  LossSum Sum(Outputs outputs, const Batch& batch) const override {
    const at::Tensor mean = InFloat(*outputs[0]);
    const double count = outputs.size() > 1 ? CountIn(outputs[1]->data, batch) : Rows(batch);
    TORCH_CHECK(count >= 0, "its second output, ", count, ", is not a count");
    // A mean over nothing is NaN, and must reach neither the sum nor the gradient.
    if (count == 0) return {mean.new_zeros({}), 0};
    outputs[0]->StartGradient().fill_(count);
    return {mean.mul(count), count};
  }

  // A second output with dimensions is something else, such as the logits.
  static double CountIn(const c10::IValue& output, const Batch& batch) {
    if (output.isScalar()) return output.toScalar().toDouble();
    return output.toTensor().dim() == 0 ? output.toTensor().item<double>() : Rows(batch);
  }
};

}  // namespace

std::unique_ptr<Loss> MakeLoss(v1::Loss kind) {
  if (kind == v1::CROSS_ENTROPY) return std::make_unique<CrossEntropy>();
  if (kind == v1::MSE) return std::make_unique<MeanSquaredError>();
  if (kind == v1::MODEL) return std::make_unique<ModelsOwn>();
  return std::make_unique<BinaryCrossEntropy>();
}

}  // namespace muster
