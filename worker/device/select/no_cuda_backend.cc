#include "common/base/status.h"
#include "worker/device/backend.h"

namespace muster {

int CountGpus() { return 0; }

absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const std::vector<int>& /*gpus*/,
                                                         bool /*cuda_graphs*/) {
  return Refused("this worker was built without CUDA; build it with --config=cuda");
}

}  // namespace muster
