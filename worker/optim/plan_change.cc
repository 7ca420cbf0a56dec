#include "worker/optim/plan_change.h"

#include "worker/optim/learning_rate.h"

namespace muster {
namespace {

double ElementWiseDecay(const v1::Optimizer& optimizer) {
  if (optimizer.has_sgd()) return optimizer.sgd().weight_decay();
  if (optimizer.has_adam()) return optimizer.adam().weight_decay();
  if (optimizer.has_lion()) return optimizer.lion().weight_decay();
  return (optimizer.has_muon() ? optimizer.muon().adamw() : optimizer.adamw()).weight_decay();
}

}  // namespace

Change PlanChange(const stored::v1::Generation& generation, int64_t steps_done,
                  int64_t steps_per_epoch, int64_t update_number) {
  const v1::Optimizer& optimizer = OptimizerAt(generation, steps_done);
  return {.update_number = update_number,
          .learning_rate = LearningRate(generation, steps_done, steps_per_epoch),
          .weight_decay = ElementWiseDecay(optimizer),
          .matrix_decay = optimizer.muon().weight_decay(),
          .clip_norm = optimizer.clip_norm()};
}

}  // namespace muster
