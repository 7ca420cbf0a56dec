#pragma once

#include <absl/functional/function_ref.h>

#include "worker/model/executor/executor.h"
#include "worker/step/micro_batcher.h"
#include "worker/step/trailer.h"

namespace muster {

// Runs a step's forward and backward passes on a device that has the whole model.
struct Backpropagation {
  const FlatLayout& layout;
  MicroBatcher& batcher;
  Trailer& trailer;
  Host host = Host::kMayWait;

  // Runs all passes of the step that the batcher has prepared. Fills the trailer but for its flags.
  // `on_layer` is called for each layer from the last, once the gradients of the parameters that it
  // is first to use are whole.
  void Run(Executor& executor, absl::FunctionRef<void(int layer)> on_layer) const;
};

}  // namespace muster
