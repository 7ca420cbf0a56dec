// What an optimizer step needs to know, on any device. nvcc includes this file.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "worker/kernels/update_formula.h"

namespace muster::kernels {

enum class UpdateRule : uint8_t { kSgd, kAdam, kAdamW, kAdamWLegacy };

struct OptimizerSettings {
  UpdateRule rule = UpdateRule::kAdamW;
  double learning_rate = 0.001;
  double weight_decay = 0;
  // SGD only.
  double momentum = 0;
  bool nesterov = false;
  // This times the distance from the anchor is added to the direction, after the momentum.
  double proximal = 0;
  // The Adam rules only.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

// The numbers in update_formula.h.
struct UpdateCoefficients {
  UpdateForm form = UpdateForm::kPlain;
  float gradient_scale = 1;
  // The multiple of the parameter that is added to the gradient.
  float coupled_decay = 0;
  // What decoupled decay leaves of the parameter.
  float parameter_keep = 1;
  // moment = keep * moment + gain * new value.
  float first_keep = 0;
  float first_gain = 1;
  float second_keep = 0;
  float second_gain = 1;
  float epsilon = 0;
  float step_size = 0;
  float anchor_pull = 0;
  // The share of its way to the new parameter that the average goes.
  float average_gain = 0;
};

// `update_number` is Adam's t, from 1. Gradients are multiplied by `gradient_scale` first.
inline UpdateCoefficients CoefficientsFor(const OptimizerSettings& settings, int64_t update_number,
                                          double gradient_scale) {
  UpdateCoefficients result;
  result.gradient_scale = static_cast<float>(gradient_scale);
  if (settings.rule == UpdateRule::kSgd) {
    if (settings.momentum != 0) {
      result.form = settings.nesterov ? UpdateForm::kNesterov : UpdateForm::kMomentum;
    }
    result.coupled_decay = static_cast<float>(settings.weight_decay);
    result.first_keep = static_cast<float>(settings.momentum);
    result.step_size = static_cast<float>(settings.learning_rate);
    result.anchor_pull = static_cast<float>(settings.learning_rate * settings.proximal);
    return result;
  }

  result.form = UpdateForm::kAdaptive;
  result.first_keep = static_cast<float>(settings.beta1);
  result.first_gain = static_cast<float>(1 - settings.beta1);
  result.second_keep = static_cast<float>(settings.beta2);
  result.second_gain = static_cast<float>(1 - settings.beta2);

  // (m / c1) / (sqrt(v / c2) + e) = (sqrt(c2) / c1) m / (sqrt(v) + e sqrt(c2)), which leaves one
  // division for each element.
  const auto t = static_cast<double>(update_number);
  const double c1 = 1 - std::pow(settings.beta1, t);
  const double root_c2 = std::sqrt(1 - std::pow(settings.beta2, t));
  const bool legacy = settings.rule == UpdateRule::kAdamWLegacy;
  result.step_size = static_cast<float>(settings.learning_rate * root_c2 / c1);
  // An epsilon that rounded to zero would make 0 / 0 of a zero gradient.
  result.epsilon = std::max(static_cast<float>(settings.epsilon * (legacy ? 1 : root_c2)),
                            std::numeric_limits<float>::min());

  if (settings.rule == UpdateRule::kAdam) {
    result.coupled_decay = static_cast<float>(settings.weight_decay);
  } else {
    result.parameter_keep =
        static_cast<float>(1 - settings.weight_decay * (legacy ? 1 : settings.learning_rate));
  }
  return result;
}

// Buffers of `size` floats each, which do not overlap. The moments start at zero.
struct UpdateBuffers {
  float* parameters = nullptr;
  // SGD's momentum buffer; null without momentum.
  float* first_moment = nullptr;
  // Null for SGD.
  float* second_moment = nullptr;
  int64_t size = 0;
  // Null without a proximal term.
  const float* anchor = nullptr;
  // The moving average of the parameters; null if the job keeps none.
  float* average = nullptr;
};

constexpr bool HasBuffersFor(UpdateForm form, const UpdateBuffers& buffers) {
  return buffers.size == 0 || (buffers.parameters != nullptr &&
                               (form == UpdateForm::kPlain || buffers.first_moment != nullptr) &&
                               (form != UpdateForm::kAdaptive || buffers.second_moment != nullptr));
}

}  // namespace muster::kernels
