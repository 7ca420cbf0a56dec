#pragma once

#include "worker/device/backend.h"
#include "worker/workload/workload.h"

namespace muster {

// Estimates the bytes that a job holds on one worker at its peak, without activations, if `workers`
// like this one train it. CPU devices count together, and GPUs one by one.
class MemoryEstimate {
 public:
  MemoryEstimate(const Workload& workload, const Backend& backend);

  // Returns the bytes on a device under the job's own strategy.
  double OnDevice(int workers) const;
  // Returns the bytes on a device if the job were sharded at `stage`. Stage 0 stands for `ddp`.
  double OnDevice(int stage, int workers, bool redundancy) const;
  // Returns the bytes on a device if an averaging job had groups of `group` workers at `stage`.
  double InGroups(int stage, int group, int workers, bool redundancy) const;
  // Returns the bytes in the host's memory, which include those of CPU devices.
  double OnHost(int workers) const;
  // What a checkpoint in the background, or a worker that catches up, keeps on the host besides.
  double OfStateCopy() const;
  // Returns the size of a checkpoint's largest file.
  double OfLargestFile() const;

 private:
  // What a device of a sharded job has beside its shards: while it trains, and at all times.
  double OfPasses(int stage) const;
  double OfUntrained(int stage, double share) const;
  // What Muon takes on one of `devices` that share out its matrices. `updated` is the share of
  // the state that the device updates, with its copies of other shards.
  double OfMuon(double updated, double devices, bool cuts_matrices) const;
  double KeptCasts() const;
  double OfAveraging(int workers) const;
  double HostedPartitions(int workers) const;
  // In flat vectors: what each partition of an averaging job keeps.
  double KeptVectors() const;

  const v1::JobSpec& spec_;
  bool on_cpu_;
  double devices_;
  // The devices that are in the memory that is being counted.
  double sharers_;
  double trained_;
  // How many slots a step changes: one for the weights, and one for each moment.
  double step_slots_;
  double slots_;
  // The layers that a sharded job has whole at one time.
  double layers_ = 0;
  double frozen_ = 0;
  // What stage 3 shards of those, and has whole at one time.
  double frozen_in_layers_ = 0;
  double frozen_at_once_ = 0;
  double model_buffers_ = 0;
  double largest_tensor_ = 0;
  // The bfloat16 copies of weights that one device keeps from forward to backward.
  double casts_ = 0;
  // What autograd holds of one layer's gradients until they are in the flat gradient.
  double layer_gradient_ = 0;
  // The bfloat16 copy of the largest bucket, while it travels.
  double compressed_ = 0;
  // All of Muon's matrices, the largest of them, and the most that orthogonalizing one takes.
  double matrices_ = 0;
  double largest_matrix_ = 0;
  double matrix_space_ = 0;
};

}  // namespace muster
