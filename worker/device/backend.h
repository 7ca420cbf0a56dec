#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <c10/core/Device.h>

#include "worker/comm/collective.h"
#include "worker/comm/group_plan.h"
#include "worker/device/comm_queue.h"
#include "worker/device/step_queue.h"
#include "worker/kernels/blend.h"
#include "worker/kernels/update_rule.h"

namespace muster {

// An error after which this process can use a device no more.
struct DeviceFault {
  std::string description;
  // The model has tripped a device-side assert, and would trip it on any other device too.
  bool caused_by_model = false;
};

// A worker's devices, and all that differs between CPUs and GPUs.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual const std::vector<at::Device>& devices() const = 0;
  // Whether the devices share one copy of the training state, and each updates a slice of it.
  virtual bool shares_memory() const = 0;
  // What a job can have now on one device, or on all if they share it.
  virtual int64_t memory_bytes() const = 0;
  // Gives back what earlier jobs and groups have left cached on the devices.
  virtual void ReleaseMemory() const {}
  // How much gradient is worth a collective call of its own.
  virtual int64_t bucket_floats() const = 0;

  // Waits for all queued work, so that FindFault sees its errors. No group may be waiting for a
  // peer.
  virtual void AwaitDevices() const {}
  // Neither waits nor throws.
  virtual std::optional<DeviceFault> FindFault() const { return std::nullopt; }

  // Makes the calling thread that of device `index`.
  virtual void EnterDevice(int index) const = 0;
  // Wraps `work` for another thread of the caller's device, so that it runs after all that the
  // caller has queued on the device, but beside what it queues later.
  virtual std::function<absl::Status()> AfterQueuedWork(
      std::function<absl::Status()> work) const = 0;
  virtual absl::StatusOr<std::unique_ptr<Group>> Connect(const GroupPlan& plan) const = 0;
  // Call this on the thread of device `index`. `collective` is that device's end of a group;
  // without one, the queue makes no sums. Null if the host is the device, and so cannot run ahead
  // of it.
  virtual std::unique_ptr<StepQueue> MakeStepQueue(int /*index*/,
                                                   Collective* /*collective*/) const {
    return nullptr;
  }
  // This too must be called on the device's thread. Null if the device cannot queue collective
  // calls, which then need a thread of their own.
  virtual std::unique_ptr<CommQueue> MakeCommQueue(int /*index*/,
                                                   Collective& /*collective*/) const {
    return nullptr;
  }

  // The pointers are to the calling thread's device, and the work may still be queued on return.
  // `gradients` are the parts from Collective::SumInParts.
  virtual void Update(const kernels::UpdateCoefficients& coefficients,
                      const kernels::UpdateBuffers& buffers,
                      std::span<const float* const> gradients) const = 0;
  virtual void Blend(const kernels::Blend& blend, int64_t size) const = 0;
  // Returns the squared norm of the sum of these flat tensors.
  virtual double SumOfSquares(std::span<const at::Tensor> parts) const = 0;
  // Sets `*flag` to 1 if any value is not finite.
  virtual void FlagNonFinite(const float* values, int64_t size, float* flag) const = 0;
};

std::unique_ptr<Backend> MakeCpuBackend(int devices, int threads_per_device);

// These fail, or find no GPU, in a build without CUDA.
int CountGpus();
absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const std::vector<int>& gpus,
                                                         bool cuda_graphs = true);

// `buffers` from element `offset` on, with `size` elements.
inline kernels::UpdateBuffers SliceBuffers(const kernels::UpdateBuffers& buffers, int64_t offset,
                                           int64_t size) {
  const auto shifted = [&](auto* start) { return start == nullptr ? nullptr : start + offset; };
  return {shifted(buffers.parameters),    shifted(buffers.first_moment),
          shifted(buffers.second_moment), size,
          shifted(buffers.anchor),        shifted(buffers.average)};
}

}  // namespace muster
