#include "tests/harness/queueing_backend.h"

#include <deque>

#include <ATen/ops/zeros.h>
#include <absl/log/absl_check.h>
#include <absl/log/absl_log.h>

namespace muster {
namespace {

class ImmediateQueue final : public StepQueue {
 public:
  ImmediateQueue(const Backend* cpu, Collective* collective)
      : cpu_(*cpu), collective_(collective) {}

  void Sum(const at::Tensor& values, bool as_bfloat16) override {
    const at::Tensor message = as_bfloat16 ? values.to(at::kBFloat16) : values;
    if (failure_.ok()) failure_ = collective_->AllReduce(message, ReduceOp::kSum);
    values.copy_(message);
  }

  void Judge(const at::Tensor& trailer, const at::Tensor& gradient, double clip_norm) override {
    verdict_ = kernels::Decide(verdict_, !failure_.ok(), trailer.const_data_ptr<float>(),
                               clip_norm > 0 ? cpu_.SumOfSquares({&gradient, 1}) : 0, clip_norm);
    held_.fill_(verdict_.held);
  }

  const at::Tensor& held() const override { return held_; }

  void Update(const kernels::UpdateCoefficients& coefficients,
              const kernels::UpdateBuffers& buffers, const float* gradient,
              uint16_t* bfloat16) override {
    if (verdict_.held) return;
    kernels::UpdateCoefficients scaled = coefficients;
    scaled.gradient_scale = static_cast<float>(verdict_.scale);
    cpu_.Update(scaled, buffers, {&gradient, 1});
    for (int64_t index = 0; bfloat16 != nullptr && index < buffers.size; ++index) {
      bfloat16[index] = at::BFloat16(buffers.parameters[index]).x;
    }
  }

  void EndStep() override {
    ended_.push_back(verdict_);
    ABSL_CHECK_LE(std::ssize(ended_), kDepth);
  }

  absl::StatusOr<Outcome> Await() override {
    ABSL_CHECK(!ended_.empty());
    const kernels::Verdict verdict = ended_.front();
    ended_.pop_front();
    if (verdict.broken) return failure_;
    return Outcome{.verdict = verdict, .was_ready = true};
  }

  void Resume() override {
    ABSL_CHECK(ended_.empty());
    ABSL_LOG(INFO) << "resumed a halted queue";
    verdict_ = {};
  }

  std::function<void()> Record(std::function<void()> work) override {
    ABSL_LOG(INFO) << "recorded work";
    return work;
  }

 private:
  const Backend& cpu_;
  Collective* collective_;
  absl::Status failure_;
  kernels::Verdict verdict_;
  at::Tensor held_ = at::zeros({}, at::kBool);
  std::deque<kernels::Verdict> ended_;
};

class QueueingBackend final : public Backend {
 public:
  explicit QueueingBackend(std::unique_ptr<Backend> cpu) : cpu_(std::move(cpu)) {
    ABSL_CHECK_EQ(cpu_->devices().size(), 1U);
  }

  std::unique_ptr<StepQueue> MakeStepQueue(int /*index*/, Collective* collective) const override {
    return std::make_unique<ImmediateQueue>(cpu_.get(), collective);
  }
  // So that small models have several buckets.
  int64_t bucket_floats() const override { return 1; }

  const std::vector<at::Device>& devices() const override { return cpu_->devices(); }
  bool shares_memory() const override { return cpu_->shares_memory(); }
  int64_t memory_bytes() const override { return cpu_->memory_bytes(); }
  void EnterDevice(int index) const override { cpu_->EnterDevice(index); }
  std::function<absl::Status()> AfterQueuedWork(std::function<absl::Status()> work) const override {
    return work;
  }
  absl::StatusOr<std::unique_ptr<Group>> Connect(const GroupPlan& plan) const override {
    return cpu_->Connect(plan);
  }
  void Update(const kernels::UpdateCoefficients& coefficients,
              const kernels::UpdateBuffers& buffers,
              std::span<const float* const> gradients) const override {
    cpu_->Update(coefficients, buffers, gradients);
  }
  void Blend(const kernels::Blend& blend, int64_t size) const override { cpu_->Blend(blend, size); }
  double SumOfSquares(std::span<const at::Tensor> parts) const override {
    return cpu_->SumOfSquares(parts);
  }
  void FlagNonFinite(const float* values, int64_t size, float* flag) const override {
    cpu_->FlagNonFinite(values, size, flag);
  }

 private:
  std::unique_ptr<Backend> cpu_;
};

}  // namespace

std::unique_ptr<Backend> WithStepQueue(std::unique_ptr<Backend> cpu) {
  return std::make_unique<QueueingBackend>(std::move(cpu));
}

}  // namespace muster
