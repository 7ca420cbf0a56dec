#include "worker/device/device_threads.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "worker/base/catch_errors.h"

namespace muster {

DeviceThreads::DeviceThreads(const Backend* backend, int devices) {
  for (int device = 1; device < devices; ++device) threads_.emplace_back(backend, device);
}

absl::Status DeviceThreads::Run(absl::FunctionRef<absl::Status(int device)> work,
                                absl::FunctionRef<void(int device)> on_failure) {
  std::vector<absl::Status> outcomes(size());
  const auto run = [&](int device) {
    outcomes[device] = CatchErrors([&] { return work(device); });
    if (!outcomes[device].ok()) on_failure(device);
    return absl::OkStatus();
  };
  for (int device = 1; device < size(); ++device) {
    threads_[device - 1].Post([&run, device] { return run(device); });
  }
  run(0).IgnoreError();
  for (CommThread& thread : threads_) thread.AwaitAll().IgnoreError();
  return *std::ranges::max_element(outcomes, {}, [](const absl::Status& status) {
    return std::tuple(!status.ok(), !absl::IsCancelled(status),
                      absl::IsFailedPrecondition(status) || absl::IsOutOfRange(status));
  });
}

}  // namespace muster
