#include "worker/job/memory.h"

#include <algorithm>

#include <absl/strings/str_format.h>

#include "common/base/status.h"
#include "common/spec/job_spec.h"
#include "common/spec/strategy_kind.h"
#include "common/storage/files.h"
#include "worker/job/memory_estimate.h"

namespace muster {
namespace {

constexpr int kLastStage = 3;

std::string SizeText(double bytes) {
  constexpr double kMiB = 1 << 20;
  constexpr double kGiB = 1 << 30;
  return bytes < kGiB ? absl::StrFormat("%.0f MiB", bytes / kMiB)
                      : absl::StrFormat("%.1f GiB", bytes / kGiB);
}

// The fewest workers from `least` on, and for those the lowest stage; empty if none would do.
std::string WhatWouldFit(const MemoryEstimate& estimate, int least, bool redundancy,
                         double available) {
  for (int workers = least; workers <= kMaxWorkers; ++workers) {
    for (int stage = 0; stage <= kLastStage; ++stage) {
      const double needed = estimate.OnDevice(stage, workers, redundancy);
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

// The smallest groups, and for those the lowest stage; empty if none would do.
std::string WhatGroupsWouldFit(const MemoryEstimate& estimate, const v1::JobSpec& spec,
                               double available) {
  const int groups = Averages(spec) ? spec.data().partitions() : 1;
  for (int group = 1; group * groups <= kMaxWorkers && !FilesGoThroughCoordinator(spec); ++group) {
    for (int stage = 1; stage <= kLastStage; ++stage) {
      const double needed =
          Averages(spec) ? estimate.InGroups(stage, group, group * groups, /*redundancy=*/true)
                         : estimate.OnDevice(stage, group, /*redundancy=*/true);
      if (needed > available) continue;
      return absl::StrCat("; `group: {workers: ", group, ", sharded: {stage: ", stage, "}}` on ",
                          group * groups, " workers would need ", SizeText(needed));
    }
  }
  return "";
}

std::string Advice(const MemoryEstimate& estimate, const v1::JobSpec& spec, double available) {
  std::string advice = Averages(spec) ? "; more workers or fewer partitions need less" : "";
  if (Averages(spec) || spec.has_group()) advice += WhatGroupsWouldFit(estimate, spec, available);
  const int least = spec.workers().min();
  const std::string with_copies = WhatWouldFit(estimate, least, /*redundancy=*/true, available);
  const std::string without = WhatWouldFit(estimate, least, /*redundancy=*/false, available);
  if (without.empty()) {
    return advice + "; sharding would not help, since its largest layers alone do not fit";
  }
  return absl::StrCat(advice, spec.has_group() ? "; or remove `group`" : "",
                      with_copies == without ? "" : with_copies, without);
}

}  // namespace

absl::StatusOr<MemoryFit> CheckMemory(const Workload& workload, const Backend& backend,
                                      int64_t host_memory_bytes) {
  const MemoryEstimate estimate(workload, backend);
  const auto host = static_cast<double>(host_memory_bytes);
  const auto own = static_cast<double>(backend.memory_bytes());
  const double device = backend.shares_memory() ? std::min(host, own) : own;
  const auto fits = [&](int workers) {
    return estimate.OnDevice(workers) <= device && estimate.OnHost(workers) <= host;
  };
  int workers = workload.spec.workers().min();
  if (fits(workers)) {
    // A worker may have to catch up while its checkpoint is still being written.
    const int copies = workload.spec.workers().max() > 1 ? 2 : 1;
    const bool room_for_copy = estimate.OnHost(workers) + copies * estimate.OfStateCopy() <= host;
    while (workers > 1 && fits(workers - 1)) --workers;
    return MemoryFit{workers, room_for_copy};
  }
  const std::string model = absl::StrCat("model: ", workload.model.description, " needs ");
  if (estimate.OnDevice(workers) <= device) {
    return Refused(
        model, SizeText(estimate.OnHost(workers)),
        " of the host's memory to save, load and exchange its state, but the worker has ",
        SizeText(host), "; give it more memory",
        Averages(workload.spec) ? ", or use fewer partitions" : "");
  }
  return Refused(model, SizeText(estimate.OnDevice(workers)),
                 " for weights, gradients and optimizer state, but the worker has ",
                 SizeText(device), backend.shares_memory() ? "" : " free on a GPU",
                 Advice(estimate, workload.spec, device));
}

absl::Status CheckFileSizes(const Workload& workload, const Backend& backend,
                            const std::string& output) {
  const double largest = MemoryEstimate(workload, backend).OfLargestFile();
  const auto limit = static_cast<double>(MaxFileBytes(output));
  if (largest <= limit) return absl::OkStatus();
  return Refused("output: a checkpoint of this job has a file of ", SizeText(largest),
                 ", and an object can have ", SizeText(limit), "; use a folder on a shared disk");
}

}  // namespace muster
