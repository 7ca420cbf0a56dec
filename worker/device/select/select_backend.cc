#include "worker/device/select/select_backend.h"

#include <algorithm>
#include <numeric>

#include <ATen/Parallel.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "common/base/status.h"
#include "common/machine/limits.h"

namespace muster {
namespace {

constexpr int kMaxDevices = 256;
// Each CPU device has a gradient of its own, so further cores serve better as threads.
constexpr int kMaxDefaultCpuDevices = 4;

struct Devices {
  int cpus = 0;
  std::vector<int> gpus;
};

Devices DefaultDevices(int threads) {
  Devices devices{.gpus = std::vector<int>(CountGpus())};
  std::iota(devices.gpus.begin(), devices.gpus.end(), 0);
  if (devices.gpus.empty()) {
    devices.cpus = std::clamp(AvailableCores() / std::max(threads, 1), 1, kMaxDefaultCpuDevices);
  }
  return devices;
}

absl::StatusOr<Devices> ParseDevices(const std::string& list) {
  Devices devices;
  const std::string lower = absl::AsciiStrToLower(list);
  for (const std::string_view item : absl::StrSplit(lower, ',')) {
    const std::string_view name = absl::StripAsciiWhitespace(item);
    std::string_view number = name == "cuda" ? "cuda:0" : name;
    const bool automatic = absl::ConsumePrefix(&number, "auto:");
    int gpu = 0;
    if (name == "cpu" || (automatic && CountGpus() == 0)) {
      ++devices.cpus;
    } else if ((automatic || absl::ConsumePrefix(&number, "cuda:")) &&
               absl::SimpleAtoi(number, &gpu) && gpu >= 0) {
      if (std::ranges::count(devices.gpus, gpu) > 0) return Invalid(name, " is named twice");
      devices.gpus.push_back(gpu);
    } else {
      return Invalid("\"", name, "\" is not a device; use cpu or cuda:N, as in cpu,cpu");
    }
  }
  if (devices.cpus > 0 && !devices.gpus.empty()) return Invalid("cannot mix cpu and cuda");
  if (devices.cpus > kMaxDevices) return Invalid("a worker may have ", kMaxDevices, " at most");
  return devices;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> SelectBackend(const std::string& devices, int threads,
                                                       bool cuda_graphs) {
  MUSTER_ASSIGN_OR_RETURN(const Devices chosen, devices.empty()
                                                    ? DefaultDevices(threads)
                                                    : At("--devices", ParseDevices(devices)));
  const int count = chosen.cpus + static_cast<int>(chosen.gpus.size());
  if (threads == 0) threads = std::max(AvailableCores() / count, 1);
  if (chosen.gpus.empty()) return MakeCpuBackend(chosen.cpus, threads);
  // For the work on the host. LibTorch's own default ignores a container's limit.
  at::set_num_threads(threads);
  return At("--devices", MakeCudaBackend(chosen.gpus, cuda_graphs));
}

}  // namespace muster
