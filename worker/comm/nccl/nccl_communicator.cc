#include "worker/comm/nccl/nccl_communicator.h"

#include <cuda_runtime_api.h>

#include <chrono>

#include <absl/strings/str_cat.h>

namespace muster {
namespace {

constexpr std::chrono::milliseconds kWatchInterval(2);
// A launch takes microseconds. A call that takes longer than this is connecting to a peer.
constexpr std::chrono::milliseconds kSpinTime(2);
constexpr std::chrono::microseconds kPollInterval(200);

}  // namespace

absl::Status FromNccl(ncclResult_t result) {
  if (result == ncclSuccess) return absl::OkStatus();
  return absl::AbortedError(
      absl::StrCat("NCCL: ", ncclGetErrorString(result), ": ", ncclGetLastError(nullptr)));
}

void LocalRanks::End(const absl::Status& cause) {
  const std::scoped_lock lock(mutex_);
  cause_.Update(cause);
  ended_ = true;
  launches_.Leave();
}

absl::Status LocalRanks::cause() const {
  const std::scoped_lock lock(mutex_);
  return cause_;
}

void NcclCommunicator::Connect(const ncclUniqueId& id, int rank, int size) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  Check(ncclCommInitRankConfig(&comm_, size, id, rank, &config));
  if (comm_ == nullptr) return;
  int gpu = 0;
  cudaGetDevice(&gpu);
  watcher_ = std::jthread([this, gpu] { Watch(gpu); });
  AwaitCall();
}

// An allocation, or the loading of a kernel, may wait for the kernels on all of the process's GPUs
// and keep other threads from launching meanwhile. If one of those kernels is a collective that
// another local GPU has yet to launch, nothing moves again. So the GPUs' threads meet before and
// after each launch, and make no other CUDA call in between.
bool NcclCommunicator::Launch(absl::FunctionRef<ncclResult_t(ncclComm_t)> call) {
  if (!ranks_.Meet()) return false;
  std::unique_lock lock(mutex_);
  if (ranks_.ended()) return false;
  const bool in_progress = Check(call(comm_));
  lock.unlock();
  if (in_progress) AwaitCall();
  return ranks_.Meet();
}

bool NcclCommunicator::Check(ncclResult_t result) {
  if (result != ncclSuccess && result != ncclInProgress) ranks_.End(FromNccl(result));
  return result == ncclInProgress;
}

bool NcclCommunicator::Poll() {
  const std::scoped_lock lock(mutex_);
  if (ranks_.ended()) return false;
  ncclResult_t state = ncclSuccess;
  Check(ncclCommGetAsyncError(comm_, &state));
  return Check(state);
}

void NcclCommunicator::AwaitCall() {
  const auto spin_end = std::chrono::steady_clock::now() + kSpinTime;
  while (Poll()) {
    if (std::chrono::steady_clock::now() < spin_end) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(kPollInterval);
    }
  }
  // Until the abort is through, NCCL's own thread may still launch the call on the caller's memory.
  if (ranks_.ended()) aborted_.wait();
}

void NcclCommunicator::Watch(int gpu) {
  cudaSetDevice(gpu);
  for (Poll(); !ranks_.ended(); Poll()) std::this_thread::sleep_for(kWatchInterval);
  before_abort_();
  // This waits for a call that began before the group ended.
  std::unique_lock{mutex_}.unlock();
  // The abort may wait for those of this process's other ranks, which is why each has a thread.
  ncclCommAbort(comm_);
  aborted_.count_down();
}

}  // namespace muster
