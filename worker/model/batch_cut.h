#pragma once

#include "muster/stored/v1/job_record.pb.h"
#include "worker/model/model.h"

namespace muster {

// Whether a row's gradient depends on the pass that it is in.
bool DependsOnPasses(const Graph& graph);

// Says how a step's batch is cut, so that its result does not depend on the number of devices.
struct BatchCut {
  // Each batch is cut as for this many devices, and a real one computes whole shares of it. 0 if
  // any cut gives the same result.
  int virtual_devices = 0;
  // Whether dropout draws its numbers for each row, whatever pass that is in.
  bool draws_by_row = false;
};

// Chooses the cut for a synchronous strategy, or for the group that trains a partition.
// `counters` are those of the generation's start.
BatchCut ChooseBatchCut(const Model& model, bool has_unequal_rows, at::Device device,
                        const stored::v1::Generation& generation,
                        const stored::v1::Counters& counters);

}  // namespace muster
