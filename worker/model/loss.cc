#include "worker/model/loss.h"

#include <algorithm>
#include <limits>

#include <ATen/core/Reduction.h>
#include <ATen/ops/_log_softmax.h>
#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/sigmoid.h>
#include <ATen/ops/sub.h>

#include "worker/base/catch_errors.h"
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

// Starts the gradient, and returns the sum. `ignored` marks labels, and is undefined for none.
at::Tensor SumCrossEntropy(Value& output, const at::Tensor& labels, const at::Tensor& ignored) {
  const at::Tensor logits = InFloat(output);
  const int64_t classes = ClassDimension(logits, labels);
  const at::Tensor places = (ignored.defined() ? labels.clamp_min(0) : labels).unsqueeze(classes);

  at::Tensor& gradient = output.StartGradient();
  at::_log_softmax_out(gradient, logits, classes, /*half_to_float=*/false);
  const at::Tensor chosen = gradient.gather(classes, places);
  gradient.exp_().scatter_(classes, places, -1, "add");
  if (ignored.defined()) {
    chosen.masked_fill_(ignored.unsqueeze(classes), 0);
    gradient.masked_fill_(ignored.unsqueeze(classes), 0);
  }
  return chosen.sum().neg_();
}

// The loss `cross_entropy`, which passes over labels that are kIgnoredLabel.
class CrossEntropy final : public Loss {
  void AddPass(Outputs outputs, const Batch& batch, const LossSum& total,
               Host host) const override {
    const at::Tensor& labels = batch.labels();
    // Where a look at the labels is free, it usually spares two passes over the gradient.
    if (host == Host::kMayWait && labels.is_cpu() &&
        std::ranges::count(std::span(labels.const_data_ptr<int64_t>(), labels.numel()),
                           kIgnoredLabel) == 0) {
      total.sum.add_(SumCrossEntropy(*outputs[0], labels, /*ignored=*/{}));
      total.count.add_(labels.numel());
      return;
    }
    const at::Tensor ignored = labels.eq(kIgnoredLabel);
    total.sum.add_(SumCrossEntropy(*outputs[0], labels, ignored));
    total.count.add_(ignored.logical_not().sum());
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
  void AddPass(Outputs outputs, const Batch& batch, const LossSum& total,
               Host /*host*/) const override {
    const at::Tensor output = InFloat(*outputs[0]);
    const at::Tensor error =
        at::sub_out(outputs[0]->StartGradient(), output, LabelsLike(output, batch)).view(-1);
    total.sum.add_(error.dot(error).div_(Width(batch)));
    total.count.add_(Rows(batch));
    error.mul_(2 / Width(batch));
  }
};

// The loss `binary_cross_entropy`, which takes the outputs as logits.
class BinaryCrossEntropy final : public Loss {
  void AddPass(Outputs outputs, const Batch& batch, const LossSum& total,
               Host /*host*/) const override {
    const at::Tensor logits = InFloat(*outputs[0]);
    const at::Tensor labels = LabelsLike(logits, batch);
    at::sigmoid_out(outputs[0]->StartGradient(), logits).sub_(labels).div_(Width(batch));
    total.sum.add_(at::binary_cross_entropy_with_logits(logits, labels, {}, {}, at::Reduction::Sum)
                       .div_(Width(batch)));
    total.count.add_(Rows(batch));
  }

  bool has_accuracy() const override { return true; }
  at::Tensor Correct(const at::Tensor& output, const Batch& batch) const override {
    return output.gt(0).eq(LabelsLike(output, batch).gt(0.5)).sum(at::kDouble).div_(Width(batch));
  }
};

// The loss `model`, for a model whose first output is its own mean loss.
class ModelsOwn final : public Loss {
  void AddPass(Outputs outputs, const Batch& batch, const LossSum& total,
               Host host) const override {
    const at::Tensor mean = InFloat(*outputs[0]);
    if (host == Host::kRunsAhead && CountsInTensor(outputs)) {
      const at::Tensor count = InFloat(*outputs[1]);
      outputs[0]->StartGradient().copy_(count);
      total.sum.add_(
          mean.mul(count).masked_fill_(count.le(0), std::numeric_limits<float>::quiet_NaN()));
      total.count.add_(count);
      return;
    }
    const double count = CountIn(outputs, batch);
    TORCH_CHECK(count >= 0, "the count of its loss is ", count);
    // A mean over nothing is NaN, and must reach neither the sum nor the gradient.
    if (count == 0) return;
    outputs[0]->StartGradient().fill_(count);
    total.sum.add_(mean.mul(count));
    total.count.add_(count);
  }

  // A second output with dimensions is something else, such as the logits.
  static bool CountsInTensor(Outputs outputs) {
    return outputs.size() > 1 && outputs[1]->data.isTensor() && outputs[1]->tensor().dim() == 0;
  }

  static double CountIn(Outputs outputs, const Batch& batch) {
    if (CountsInTensor(outputs)) return outputs[1]->tensor().item<double>();
    const bool is_number = outputs.size() > 1 && outputs[1]->data.isScalar();
    return is_number ? outputs[1]->data.toScalar().toDouble() : Rows(batch);
  }
};

}  // namespace

void Loss::Add(Outputs outputs, const Batch& batch, const LossSum& total, Host host) const {
  BlameModel([] { return "the loss"; }, [&] { AddPass(outputs, batch, total, host); });
}

std::unique_ptr<Loss> MakeLoss(v1::Loss kind) {
  if (kind == v1::CROSS_ENTROPY) return std::make_unique<CrossEntropy>();
  if (kind == v1::MSE) return std::make_unique<MeanSquaredError>();
  if (kind == v1::MODEL) return std::make_unique<ModelsOwn>();
  return std::make_unique<BinaryCrossEntropy>();
}

}  // namespace muster
