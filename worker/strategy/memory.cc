#include "worker/strategy/memory.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/str_format.h>
#include <c10/util/accumulate.h>

#include "common/spec/job_spec.h"
#include "common/status.h"
#include "common/strategy_kind.h"
#include "worker/averaging/rules/rules.h"

namespace muster {
namespace {

constexpr int kLastStage = 3;
// The one in use, the one on its way, and one that is tied to a later layer.
constexpr double kLayersAtOnce = 3;

class Estimate {
 public:
  Estimate(const Workload& workload, const Backend& backend)
      : devices_(static_cast<double>(backend.devices().size())),
        sharers_(backend.shares_memory() ? devices_ : 1),
        trained_(Bytes(workload.layout.size())),
        buffers_(workload.layout.buffers()) {
    const Graph& graph = workload.model.training;
    for (int layer = 0; layer < std::ssize(graph.layers); ++layer) {
      layers_ = std::max(layers_, kLayersAtOnce * Bytes(workload.layout.RangeOf(layer).size()));
    }
    layers_ = std::min(layers_, trained_);
    for (const GraphTensor& tensor : graph.tensors) {
      if (tensor.role == TensorRole::kTrained) continue;
      others_ +=
          static_cast<double>(c10::multiply_integers(tensor.shape) * at::elementSize(tensor.type));
    }
  }

  // Stage 0 is ddp.
  double Of(int stage, int workers, bool redundancy) const {
    if (stage == 0) return others_ + trained_ * (buffers_ + sharers_);
    const bool copies = workers > 1 && redundancy;
    const double shards = trained_ / (workers * devices_) * (copies ? 2 : 1);
    const double training = shards * (buffers_ + 1) + (stage < 3 ? trained_ : layers_) +
                            (stage < 2 ? trained_ : layers_);
    // In resharding, old shards stay until the new ones are whole.
    return others_ + sharers_ * std::max(training, 2 * shards * buffers_);
  }

  // Each partition has two versions of its state while a round is merged.
  double OfAveraging(const v1::JobSpec& spec, int workers) const {
    const MergeRule rule = RuleOf(spec.strategy());
    const double hosted = spec.data().has_private_()
                              ? 1
                              : std::ceil(static_cast<double>(spec.data().partitions()) / workers);
    const double kept = (rule.keep ? 1 : 0) + (rule.clears_optimizer ? 0 : buffers_ - 1);
    const double shared = buffers_ + (rule.has_momentum() ? 1 : 0);
    const double trainers = std::min(sharers_, hosted) * (buffers_ + 2);
    return others_ +
           trained_ * (shared + trainers + 2 * kept * std::ceil(hosted * sharers_ / devices_));
  }

 private:
  static double Bytes(int64_t floats) { return static_cast<double>(floats) * sizeof(float); }

  double devices_;
  // The devices that are in the memory that is being counted.
  double sharers_;
  double trained_;
  double buffers_;
  double layers_ = 0;
  double others_ = 0;
};

std::string SizeText(double bytes) {
  constexpr double kMiB = 1 << 20;
  constexpr double kGiB = 1 << 30;
  return bytes < kGiB ? absl::StrFormat("%.0f MiB", bytes / kMiB)
                      : absl::StrFormat("%.1f GiB", bytes / kGiB);
}

// The fewest workers from `least` on, and for those the lowest stage; empty if none would do.
std::string WhatWouldFit(const Estimate& estimate, int least, bool redundancy, double available) {
  for (int workers = least; workers <= kMaxWorkers; ++workers) {
    for (int stage = 0; stage <= kLastStage; ++stage) {
      const double needed = estimate.Of(stage, workers, redundancy);
      if (needed > available) continue;
      const std::string strategy =
          stage == 0
              ? "ddp"
              : absl::StrCat("sharded with redundancy ", redundancy ? 1 : 0, " and stage ", stage);
      return absl::StrCat("; ", strategy, " on ", workers, workers == 1 ? " worker" : " workers",
                          " would need ", SizeText(needed));
    }
  }
  return "";
}

}  // namespace

absl::StatusOr<int> CheckMemory(const Workload& workload, const Backend& backend,
                                int64_t memory_bytes) {
  const Estimate estimate(workload, backend);
  const v1::Strategy::Sharded& sharded = workload.spec.strategy().sharded();
  const auto needed = [&](int workers) {
    return Averages(workload.spec)
               ? estimate.OfAveraging(workload.spec, workers)
               : estimate.Of(sharded.stage(), workers, sharded.redundancy() > 0);
  };
  const auto available = static_cast<double>(memory_bytes);
  int workers = workload.spec.workers().min();
  if (needed(workers) <= available) {
    while (workers > 1 && needed(workers - 1) <= available) --workers;
    return workers;
  }
  const std::string with_copies = WhatWouldFit(estimate, workers, /*redundancy=*/true, available);
  const std::string without = WhatWouldFit(estimate, workers, /*redundancy=*/false, available);
  return Refused("model: ", workload.model.description, " needs ", SizeText(needed(workers)),
                 " for weights, gradients and optimizer state, but the worker has ",
                 SizeText(available),
                 Averages(workload.spec) ? "; more workers or fewer partitions need less" : "",
                 with_copies == without ? "" : with_copies,
                 without.empty() ? "; sharding would not help, since its largest layers and frozen "
                                   "weights alone do not fit"
                                 : without);
}

}  // namespace muster
