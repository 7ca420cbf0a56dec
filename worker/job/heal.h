#pragma once

#include <cstddef>
#include <cstdint>

#include "worker/step/device_context.h"

namespace muster {

// What a device has already, and keeps, of the state that is being sent.
enum class Held : uint8_t { kNothing, kFrozenTensors, kAllTensors };

// Where a device receives the tensors that it has already. It has room for the largest of them.
at::Tensor AllocateScratch(const TrainingState& state, Held held, at::Device device);

// Copies the state of the device ranked `donor`, which is at `step`, to all the others. After an
// error their states are garbage, except for the tensors that they `held`.
absl::Status Heal(const DeviceContext& context, int donor, int64_t step, Held held,
                  const at::Tensor& scratch);

// For bytes in the host's memory.
absl::Status BroadcastBytes(const DeviceContext& context, void* bytes, size_t size, int root);
absl::Status BroadcastMessage(const DeviceContext& context, google::protobuf::MessageLite& message,
                              int root);

}  // namespace muster
