// muster-worker on simulated GPUs, with scripted faults. It has two more actions: "ecc" ruins the
// context of the calling thread's GPU, and "nccl" fails the next creation of a communicator.
#include <nccl.h>

#include "tests/harness/scripted_faults.h"
#include "tests/simulated_gpu/streams.h"

int main(int argc, char** argv) {
  namespace simulated = muster::simulated;
  const auto ruin = [] { simulated::Ruin(simulated::current_gpu, cudaErrorECCUncorrectable); };
  return muster::RunFaultyWorker(argc, argv,
                                 {{"ecc", ruin}, {"nccl", simulated::FailNextNcclInit}});
}
