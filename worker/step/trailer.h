#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "worker/kernels/step_decision.h"
#include "worker/model/executor/executor.h"
#include "worker/model/loss.h"
#include "worker/step/step_engine.h"

namespace muster {

// The floats that are summed over all devices beside a step's gradient: the loss and its count,
// the flags, and the changes to the model's buffers.
class Trailer {
 public:
  using Slots = std::array<double, kernels::kTrailerSlots>;

  // Returns the trailer's size in floats, which is a whole number of cache lines.
  static int64_t SizeFor(const DeviceContext& context);
  // `values` is a view of that size.
  Trailer(const DeviceContext* context, at::Tensor values);

  void Begin();
  // Also starts the backward pass, with the gradient of the first output.
  void AddLoss(std::span<Value* const> outputs, const Batch& batch, Host host);
  void CheckFinite(const at::Tensor& gradient);
  // Between two virtual devices: adds the first one's buffers, and resets them for the second. In
  // both, `share` is the part of the step's rows that has changed the buffers.
  void EndShare(Executor& executor, double share);
  void End(std::span<const Executor::Buffer> buffers, double share);
  // Adds the flags, which are the last part of a trailer.
  void Raise(StopSaveFlags flags);

  const at::Tensor& values() const { return values_; }
  // Each of `parts` starts with a trailer, and their sum is that over all devices.
  Slots Read(std::span<const at::Tensor> parts) const;
  // Whether this device's gradient was not finite.
  bool at_fault() const { return own_non_finite_.item<float>() > 0; }
  // Floating buffers become the devices' mean, weighted by rows. The others, such as counters,
  // follow the first device's.
  void ApplyBufferChanges(std::span<const Executor::Buffer> buffers,
                          std::span<const at::Tensor> parts) const;
  // Queues those changes on the device, once `values` are summed. Nothing changes if the bool
  // `held` is set.
  void QueueBufferChanges(std::span<const Executor::Buffer> buffers, const at::Tensor& held) const;

 private:
  void KeepOwnBuffers(std::span<const Executor::Buffer> buffers);
  void AddBuffers(std::span<const Executor::Buffer> buffers, double share);

  const DeviceContext* context_;
  at::Tensor values_;
  at::Tensor slots_;
  LossSum loss_;
  at::Tensor non_finite_;
  // The exchange may overwrite the flag in `values_`.
  at::Tensor own_non_finite_;
  at::Tensor on_host_;
  // What the buffers become, on a device that keeps its own.
  std::vector<at::Tensor> own_buffers_;
  bool has_buffers_ = false;
};

}  // namespace muster
