#pragma once

#include <c10/core/Device.h>

#include "worker/model/executor/keyed_random.h"
#include "worker/model/executor/node_observer.h"

namespace muster {

struct RunOptions {
  at::Device device = at::kCPU;
  // Whether there will be backward passes.
  bool training = false;
  bool bfloat16 = false;
  bool recompute = false;
  NodeObserver* observer = nullptr;
};

// Runs one layer on an executor's values.
class LayerRunner {
 public:
  virtual ~LayerRunner() = default;
  // `random_key` decides all that the layer draws.
  virtual void Forward(const RandomKey& random_key) = 0;
  // Takes the gradients of the layer's outputs, and adds to those of its inputs.
  virtual void Backward() = 0;
};

}  // namespace muster
