#pragma once

#include <functional>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <c10/cuda/CUDAStream.h>

namespace muster {

// Records the launches of `work` on `stream`, which nothing else may use meanwhile. The result
// replays them on the current stream, and owns the memory that `work` allocated. A failure leaves
// the device as it was.
absl::StatusOr<std::function<void()>> CaptureCudaGraph(c10::cuda::CUDAStream stream,
                                                       absl::FunctionRef<void()> work);

}  // namespace muster
