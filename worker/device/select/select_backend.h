#pragma once

#include <memory>
#include <string>

#include "worker/device/backend.h"

namespace muster {

// `devices` is a list such as "cpu,cpu" or "cuda:0,cuda:1", in which "auto:N" stands for GPU N
// if there are GPUs and for "cpu" if not. Empty means every GPU, or else the cores. With 0
// `threads`, the devices share the cores equally.
absl::StatusOr<std::unique_ptr<Backend>> SelectBackend(const std::string& devices, int threads,
                                                       bool cuda_graphs = true);

}  // namespace muster
