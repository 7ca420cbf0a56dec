#include "worker/optim/optimizer.h"

#include <map>

namespace muster {
namespace {

std::map<v1::Optimizer::KindCase, OptimizerFactory>& Factories() {
  static std::map<v1::Optimizer::KindCase, OptimizerFactory> factories;
  return factories;
}

}  // namespace

bool AddOptimizer(v1::Optimizer::KindCase kind, OptimizerFactory make) {
  return Factories().emplace(kind, make).second;
}

std::unique_ptr<Optimizer> MakeOptimizer(const v1::Optimizer& spec) {
  return Factories().at(spec.kind_case())(spec);
}

}  // namespace muster
