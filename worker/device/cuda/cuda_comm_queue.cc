#include "worker/device/cuda/cuda_comm_queue.h"

#include <deque>

#include <ATen/ops/empty.h>
#include <c10/core/Event.h>
#include <c10/cuda/CUDAGuard.h>

#include "worker/base/catch_errors.h"

namespace muster {
namespace {

// A CommQueue that launches its calls on a second CUDA stream.
class CudaCommQueue final : public CommQueue {
 public:
  CudaCommQueue(c10::cuda::CUDAStream stream, QueuedCalls* calls)
      : stream_(stream),
        calls_(calls),
        proof_(at::empty({1}, at::TensorOptions(stream.device()).dtype(at::kLong))) {}
  CudaCommQueue(const CudaCommQueue&) = delete;
  CudaCommQueue& operator=(const CudaCommQueue&) = delete;

  ~CudaCommQueue() override {
    CatchErrors([&] {
      stream_.synchronize();
      return absl::OkStatus();
    }).IgnoreError();
  }

  int64_t Post(std::function<absl::Status()> call) override {
    computed_.record(c10::cuda::getCurrentCUDAStream());
    computed_.block(stream_);
    const c10::cuda::CUDAStreamGuard beside(stream_);
    status_.Update(calls_->Queue(call));
    Pending pending{.expected_proof = calls_->QueueProof(proof_)};
    pending.proof.copy_(proof_, /*non_blocking=*/true);
    pending.done.record(stream_);
    pending_.push_back(std::move(pending));
    return ++posted_;
  }

  absl::Status Await(int64_t ticket) override {
    for (; posted_ - std::ssize(pending_) < ticket; pending_.pop_front()) {
      const Pending& oldest = pending_.front();
      oldest.done.synchronize();
      if (*oldest.proof.const_data_ptr<int64_t>() != oldest.expected_proof) {
        status_.Update(calls_->Fail());
      }
    }
    return status_;
  }

  absl::Status AwaitAll() override { return Await(posted_); }

 private:
  struct Pending {
    int64_t expected_proof;
    at::Tensor proof = at::empty({1}, at::TensorOptions(at::kLong).pinned_memory(true));
    c10::Event done{at::kCUDA};
  };

  c10::cuda::CUDAStream stream_;
  QueuedCalls* calls_;
  at::Tensor proof_;
  c10::Event computed_{at::kCUDA};
  // The calls that have been posted and not yet awaited, oldest first.
  std::deque<Pending> pending_;
  int64_t posted_ = 0;
  absl::Status status_;
};

}  // namespace

std::unique_ptr<CommQueue> MakeCudaCommQueue(c10::cuda::CUDAStream stream, QueuedCalls* calls) {
  return std::make_unique<CudaCommQueue>(stream, calls);
}

}  // namespace muster
