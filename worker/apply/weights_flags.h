#pragma once

#include <CLI/CLI.hpp>

#include "worker/apply/saved_job.h"

namespace muster {

// The flags with which `eval`, `predict` and `save` choose among a job's weights.
inline void AddWeightsFlags(CLI::App& app, WeightsChoice& choice) {
  app.add_flag("--best", choice.best, "Use the checkpoint with the best validation");
  app.add_flag("--ema", choice.ema, "Use the average of the weights, from optimizer.ema");
}

}  // namespace muster
