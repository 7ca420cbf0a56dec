#include "worker/optim/rules/rules.h"

namespace muster {

MergeRule RuleOf(const v1::Strategy& strategy) {
  switch (strategy.kind_case()) {
    case v1::Strategy::kSlowmo:
      return SlowMo(strategy.slowmo().momentum(), strategy.slowmo().outer_learning_rate());
    case v1::Strategy::kBmuf:
      return Bmuf(strategy.bmuf());
    case v1::Strategy::kDiloco:
      return DiLoCo(strategy.diloco());
    case v1::Strategy::kFedavg:
      return FedProx(0);
    case v1::Strategy::kFedprox:
      return FedProx(strategy.fedprox().mu());
    case v1::Strategy::kFednova:
      return FedNova(strategy.fednova());
    case v1::Strategy::kElastic:
      return Elastic(strategy.elastic());
    case v1::Strategy::kOverlap:
      return OverlapSgd(strategy.overlap());
    case v1::Strategy::kCocod:
      return CoCoD();
    case v1::Strategy::kLocalSgd:
    case v1::Strategy::kDdp:
    case v1::Strategy::kSharded:
    case v1::Strategy::KIND_NOT_SET:
      break;
  }
  return {};
}

}  // namespace muster
