#include "worker/model/loss.h"

#include <algorithm>
#include <limits>
#include <mutex>
#include <unordered_map>

#include <ATen/core/Reduction.h>
#include <ATen/ops/_log_softmax.h>
#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/sigmoid.h>
#include <ATen/ops/sub.h>
#include <ATen/ops/tensor.h>

#include "common/spec/images_spec.h"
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
};

// The same few numbers on each device that asks for them. For any number of threads.
class DeviceConstants {
 public:
  explicit DeviceConstants(std::span<const double> values)
      : on_host_(at::tensor(at::ArrayRef(values.data(), values.size()), at::kFloat)) {}

  bool empty() const { return on_host_.numel() == 0; }

  at::Tensor On(at::Device device) const {
    const auto find = [&] {
      const std::scoped_lock lock(mutex_);
      return copies_[device];
    };
    if (const at::Tensor copy = find(); copy.defined()) return copy;
    // Outside the lock, since an allocation on one GPU may wait for another GPU's thread.
    const at::Tensor copy = on_host_.to(device);
    const std::scoped_lock lock(mutex_);
    return copies_.insert_or_assign(device, copy).first->second;
  }

 private:
  at::Tensor on_host_;
  mutable std::mutex mutex_;
  mutable std::unordered_map<at::Device, at::Tensor> copies_;
};

// The loss `cross_entropy` with targets that are not one-hot: smoothed, weighted or blended.
class SoftCrossEntropy final : public Loss {
 public:
  SoftCrossEntropy(double smoothing, std::span<const double> weights)
      : smoothing_(smoothing), weights_(weights) {}

 private:
  void AddPass(Outputs outputs, const Batch& batch, const LossSum& total,
               Host /*host*/) const override {
    const at::Tensor logits = InFloat(*outputs[0]);
    const int64_t classes = ClassDimension(logits, batch.labels());
    const at::Tensor labels = batch.labels().unsqueeze(classes);
    const at::Tensor places = labels.clamp_min(0);
    at::Tensor counts = labels.ne(kIgnoredLabel).to(at::kFloat);

    at::Tensor target = logits.new_zeros(logits.sizes());
    const BlendedLabels* blended = batch.blended();
    if (blended == nullptr) {
      target.scatter_(classes, places, 1);
    } else {
      target.scatter_(classes, places, counts.mul(blended->own_share));
      target.scatter_add_(classes, blended->other_labels.unsqueeze(classes),
                          counts.sub(blended->own_share));
    }
    target.mul_(1 - smoothing_).add_(smoothing_ / static_cast<double>(logits.size(classes)));
    target.mul_(counts);
    if (!weights_.empty()) {
      const at::Tensor weights = weights_.On(logits.device());
      target.movedim(classes, -1).mul_(weights);
      // PyTorch divides by the labels' weights, but for targets that are shares by their number.
      if (blended == nullptr) counts = counts.mul(weights.take(places));
    }

    at::Tensor& gradient = outputs[0]->StartGradient();
    at::_log_softmax_out(gradient, logits, classes, /*half_to_float=*/false);
    // A class that the model rules out with -inf costs nothing unless it is a target.
    total.sum.sub_(gradient.mul(target).masked_fill_(target.eq(0), 0).sum());
    total.count.add_(counts.sum());
    gradient.exp_().mul_(target.sum(classes, /*keepdim=*/true)).sub_(target);
  }

  double smoothing_;
  DeviceConstants weights_;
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
 public:
  // There is no weight, one for all outputs, or one for each.
  explicit BinaryCrossEntropy(std::span<const double> positive_weights)
      : positive_weights_(positive_weights) {}

 private:
  void AddPass(Outputs outputs, const Batch& batch, const LossSum& total,
               Host /*host*/) const override {
    const at::Tensor logits = InFloat(*outputs[0]);
    const at::Tensor labels = LabelsLike(logits, batch);
    const at::Tensor& gradient = at::sigmoid_out(outputs[0]->StartGradient(), logits);
    std::optional<at::Tensor> weights;
    if (positive_weights_.empty()) {
      gradient.sub_(labels);
    } else {
      weights = positive_weights_.On(logits.device());
      if (weights->numel() > 1) weights = weights->view(logits.sizes().slice(1));
      const at::Tensor positive = labels.mul(*weights);
      gradient.mul_(positive.sub(labels).add_(1)).sub_(positive);
    }
    gradient.div_(Width(batch));
    total.sum.add_(
        at::binary_cross_entropy_with_logits(logits, labels, {}, weights, at::Reduction::Sum)
            .div_(Width(batch)));
    total.count.add_(Rows(batch));
  }

  DeviceConstants positive_weights_;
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

int64_t ClassDimension(const at::Tensor& logits, const at::Tensor& labels) {
  const int64_t last = logits.dim() - 1;
  if (logits.sizes().slice(0, last) == labels.sizes()) return last;
  TORCH_CHECK(logits.dim() > 2 && logits.select(1, 0).sizes() == labels.sizes(),
              "an output of the shape ", logits.sizes(), " does not fit labels of the shape ",
              labels.sizes());
  return 1;
}

std::unique_ptr<Loss> MakeModelsOwnLoss() { return std::make_unique<ModelsOwn>(); }

std::unique_ptr<Loss> MakeLoss(const v1::JobSpec& spec, const stored::v1::Label& label) {
  if (spec.loss() == v1::MODEL) return MakeModelsOwnLoss();
  if (spec.loss() == v1::MSE) return std::make_unique<MeanSquaredError>();
  const v1::LossOptions& options = spec.loss_options();
  const auto& listed = options.balanced() ? label.weights() : options.class_weights();
  std::vector<double> weights(listed.begin(), listed.end());
  if (spec.loss() == v1::BINARY_CROSS_ENTROPY) {
    if (options.has_positive_weight()) weights = {options.positive_weight()};
    return std::make_unique<BinaryCrossEntropy>(weights);
  }
  if (options.label_smoothing() == 0 && weights.empty() &&
      !Blends(spec.data().images().augment())) {
    return std::make_unique<CrossEntropy>();
  }
  return std::make_unique<SoftCrossEntropy>(options.label_smoothing(), weights);
}

}  // namespace muster
