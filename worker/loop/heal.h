#pragma once

#include <cstddef>
#include <cstdint>

#include "worker/strategy/device_context.h"

namespace muster {

// Copies the state of the device ranked `donor`, which is at `step`, to all the others. After an
// error theirs are garbage.
absl::Status Heal(const DeviceContext& context, int donor, int64_t step);

// For bytes in the host's memory.
absl::Status BroadcastBytes(const DeviceContext& context, void* bytes, size_t size, int root);
absl::Status BroadcastMessage(const DeviceContext& context, google::protobuf::MessageLite& message,
                              int root);

}  // namespace muster
