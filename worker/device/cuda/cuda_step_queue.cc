#include "worker/device/cuda/cuda_step_queue.h"

#include <array>
#include <cstddef>

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <absl/log/absl_log.h>
#include <c10/core/Event.h>
#include <c10/cuda/CUDAGuard.h>

#include "worker/base/catch_errors.h"
#include "worker/device/cuda/cuda_graph.h"
#include "worker/kernels/cuda/cuda_kernels.h"

namespace muster {
namespace {

using kernels::StepDecision;

StepDecision* DecisionIn(const at::Tensor& bytes) {
  return static_cast<StepDecision*>(bytes.data_ptr());
}

// The StepQueue of one GPU.
class CudaStepQueue final : public StepQueue {
 public:
  CudaStepQueue(const SideStreams& streams, QueuedCalls* calls)
      : streams_(streams),
        own_(c10::cuda::getCurrentCUDAStream()),
        calls_(calls),
        decision_(at::zeros({sizeof(StepDecision)}, On(at::kByte))),
        held_(decision_[offsetof(StepDecision, held)].view(at::kBool)),
        square_sums_(at::empty({kernels::kSquareSums}, On(at::kDouble))),
        proof_(at::empty({1}, On(at::kLong))) {}
  CudaStepQueue(const CudaStepQueue&) = delete;
  CudaStepQueue& operator=(const CudaStepQueue&) = delete;

  // The steps' memory is about to be freed. On another GPU's thread, cudaStreamSynchronize would
  // wait for that GPU's default stream.
  ~CudaStepQueue() override {
    CatchErrors([&] {
      streams_.communication.synchronize();
      own_.synchronize();
      return absl::OkStatus();
    }).IgnoreError();
  }

  void Sum(const at::Tensor& values, bool as_bfloat16) override {
    computed_.record(own_);
    computed_.block(streams_.communication);
    const c10::cuda::CUDAStreamGuard beside(streams_.communication);
    const at::Tensor message = as_bfloat16 ? values.to(at::kBFloat16) : values;
    calls_->QueueSum(message);
    if (as_bfloat16) values.copy_(message);
    exchanges_ = true;
  }

  void DecideStep(const at::Tensor& trailer, const at::Tensor& gradient,
                  double clip_norm) override {
    Slot& slot = slots_[ended_ % kDepth];
    kernels::Evidence evidence{.trailer = trailer.const_data_ptr<float>(), .clip_norm = clip_norm};
    if (exchanges_) {
      slot.idle_since.record(own_);
      const c10::cuda::CUDAStreamGuard beside(streams_.communication);
      evidence.expected_proof = calls_->QueueProof(proof_);
      evidence.proof = proof_.const_data_ptr<int64_t>();
      slot.summed.record(streams_.communication);
      slot.summed.block(own_);
    }
    if (clip_norm > 0) {
      evidence.square_sums = square_sums_.const_data_ptr<double>();
      C10_CUDA_CHECK(kernels::CudaSumOfSquares(gradient.const_data_ptr<float>(), gradient.numel(),
                                               square_sums_.mutable_data_ptr<double>(), own_));
    }
    C10_CUDA_CHECK(
        kernels::CudaDecideStep(evidence, DecisionIn(decision_), DecisionIn(slot.report), own_));
  }

  const at::Tensor& held() const override { return held_; }

  void Update(const kernels::UpdateCoefficients& coefficients,
              const kernels::UpdateBuffers& buffers, const float* gradient,
              uint16_t* bfloat16) override {
    C10_CUDA_CHECK(kernels::CudaFusedUpdate(coefficients, buffers, gradient, own_,
                                            DecisionIn(decision_), bfloat16));
  }

  void EndStep() override { slots_[ended_++ % kDepth].done.record(own_); }

  absl::StatusOr<Outcome> Await() override {
    const Slot& slot = slots_[awaited_++ % kDepth];
    const bool was_ready = slot.done.query();
    slot.done.synchronize();
    const StepDecision decision = *DecisionIn(slot.report);
    if (decision.broken) return calls_->Fail();
    const double milliseconds = exchanges_ ? slot.idle_since.elapsedTime(slot.summed) : 0;
    return Outcome{decision, was_ready, std::max(milliseconds, 0.0) / 1000};
  }

  void Resume() override { decision_.zero_(); }

  Replays Record(Recordable work) override {
    if (!streams_.capture) return {};
    absl::StatusOr<Replays> replays = CaptureCudaGraphs(*streams_.capture, work);
    if (!replays.ok()) {
      ABSL_LOG(INFO) << "going on without a CUDA graph: " << replays.status().message();
      return {};
    }
    ABSL_LOG(INFO) << "replaying a CUDA graph"
                   << (replays->size() > 1 ? absl::StrCat(" in ", replays->size(), " parts") : "");
    return *std::move(replays);
  }

 private:
  // The decision and the events of one step that is under way.
  struct Slot {
    // Written by the device.
    at::Tensor report =
        at::empty({sizeof(StepDecision)}, at::TensorOptions(at::kByte).pinned_memory(true));
    // The backend's default is an event with a time.
    c10::Event idle_since{at::kCUDA, c10::EventFlag::BACKEND_DEFAULT};
    c10::Event summed{at::kCUDA, c10::EventFlag::BACKEND_DEFAULT};
    c10::Event done{at::kCUDA};
  };

  at::TensorOptions On(at::ScalarType type) const {
    return at::TensorOptions(own_.device()).dtype(type);
  }

  SideStreams streams_;
  c10::cuda::CUDAStream own_;
  QueuedCalls* calls_;
  at::Tensor decision_;
  at::Tensor held_;
  at::Tensor square_sums_;
  at::Tensor proof_;
  c10::Event computed_{at::kCUDA};
  bool exchanges_ = false;
  std::array<Slot, kDepth> slots_;
  int64_t ended_ = 0;
  int64_t awaited_ = 0;
};

}  // namespace

std::unique_ptr<StepQueue> MakeCudaStepQueue(const SideStreams& streams, QueuedCalls* calls) {
  return std::make_unique<CudaStepQueue>(streams, calls);
}

}  // namespace muster
