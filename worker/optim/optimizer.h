#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "muster/v1/job_spec.pb.h"
#include "worker/kernels/update_rule.h"

namespace muster {

// What the step and the parameter's group decide about one update.
struct UpdateSettings {
  double learning_rate = 0;
  // The parameter group's decay or the steered one, which replaces the optimizer's own.
  std::optional<double> weight_decay;
  // Adam's t, from 1.
  int64_t update_number = 1;
  double gradient_scale = 1;
  // FedProx's pull towards the anchor.
  double proximal = 0;
};

// An element-wise optimizer: it names the state that it keeps, and fills in one of the formulas of
// kernels/update_formula.h. Saving, sharding, healing and averaging follow from those names.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  // Tells apart optimizers that cannot take over each other's state. Checkpoints hold it.
  virtual std::string kind() const = 0;
  // PyTorch's names for what it keeps of each parameter, in the order that its formula takes them.
  virtual std::vector<std::string> slots() const = 0;
  virtual kernels::UpdateCoefficients Coefficients(const UpdateSettings& update) const = 0;
};

// `spec` must be resolved.
std::unique_ptr<Optimizer> MakeOptimizer(const v1::Optimizer& spec);

using OptimizerFactory = std::unique_ptr<Optimizer> (*)(const v1::Optimizer&);
bool AddOptimizer(v1::Optimizer::KindCase kind, OptimizerFactory make);

// Each optimizer's file calls this as the program starts, so that no list has to name them all.
template <typename Implementation>
bool RegisterOptimizer(v1::Optimizer::KindCase kind) {
  return AddOptimizer(kind, [](const v1::Optimizer& spec) -> std::unique_ptr<Optimizer> {
    return std::make_unique<Implementation>(spec);
  });
}

}  // namespace muster
