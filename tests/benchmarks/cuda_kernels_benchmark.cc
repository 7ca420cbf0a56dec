// The CUDA kernels on GPT-2's number of parameters, beside a copy and beside ATen's fused AdamW.
// With --rehearse, the CPU's kernels stand in for them, on a few parameters.
#include <cuda_runtime_api.h>

#include <cmath>
#include <cstdint>
#include <exception>
#include <functional>
#include <iostream>
#include <string_view>

#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/full.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/randn_like.h>
#include <ATen/ops/zeros.h>
#include <benchmark/benchmark.h>
#include <c10/cuda/CUDAException.h>

#include "worker/kernels/cpu_kernels.h"
#include "worker/kernels/cuda/cuda_kernels.h"

namespace muster::kernels {
namespace {

constexpr int64_t kGpt2Parameters = 124'439'808;
constexpr int64_t kRehearsalParameters = 4099;
// Enough that the wait for the last costs next to nothing.
constexpr int kCallsInARow = 20;

constexpr OptimizerSettings kAdamW = {.weight_decay = 0.01};
constexpr OptimizerSettings kMomentum = {.rule = UpdateRule::kSgd, .momentum = 0.9};
constexpr int kUpdateNumber = 100;
constexpr double kClipNorm = 1;

// The bytes that each parameter must move. Adam reads four floats and writes three.
constexpr int kAdamBytes = 28;
// One more read for the norm, and the bfloat16 copy.
constexpr int kClippedAdamBytes = kAdamBytes + 4 + 2;

// Random, since zeros can run faster than real numbers.
struct Buffers {
  at::Tensor parameters;
  at::Tensor gradient = at::randn_like(parameters);
  at::Tensor first = at::randn_like(parameters);
  at::Tensor second = at::randn_like(parameters).square_();
  at::Tensor spare = at::empty_like(parameters);
  at::Tensor bfloat16 = at::empty_like(parameters, at::kBFloat16);

  int64_t size() const { return parameters.numel(); }
  const float* gradients() const { return gradient.const_data_ptr<float>(); }
  UpdateBuffers ForUpdate() const {
    return {parameters.mutable_data_ptr<float>(), first.mutable_data_ptr<float>(),
            second.mutable_data_ptr<float>(), size()};
  }
};

// All work goes to the default stream.
void Register(const Buffers& on, const char* name, int bytes, std::function<void()> call) {
  benchmark::RegisterBenchmark(name,
                               [=, call = std::move(call)](benchmark::State& state) {
                                 const auto run = [&](int calls) {
                                   for (int i = 0; i < calls; ++i) call();
                                   if (on.parameters.is_cuda())
                                     C10_CUDA_CHECK(cudaDeviceSynchronize());
                                 };
                                 // The first call loads the kernel.
                                 run(1);
                                 while (state.KeepRunningBatch(kCallsInARow)) run(kCallsInARow);
                                 state.SetBytesProcessed(state.iterations() * on.size() * bytes);
                               })
      ->UseRealTime()
      ->Unit(benchmark::kMicrosecond);
}

void RegisterPeers(const Buffers& on) {
  const auto adamw = [on, step = at::full({}, kUpdateNumber, on.parameters.options())] {
    at::_fused_adamw_(on.parameters, on.gradient, on.first, on.second, {}, step,
                      kAdamW.learning_rate, kAdamW.beta1, kAdamW.beta2, kAdamW.weight_decay,
                      kAdamW.epsilon, /*amsgrad=*/false, /*maximize=*/false);
  };
  Register(on, "Copy", 8, [=] { on.spare.copy_(on.parameters); });
  Register(on, "AtenAdamW", kAdamBytes, adamw);
  // As clip_grad_norm_, the optimizer and autocast would.
  Register(on, "AtenClippedAdamW", kClippedAdamBytes, [=] {
    const at::Tensor norm = at::_foreach_norm(on.gradient).front();
    on.gradient.mul_(norm.add(1e-6).reciprocal_().mul_(kClipNorm).clamp_max_(1));
    adamw();
    on.bfloat16.copy_(on.parameters);
  });
}

void RegisterKernels(const Buffers& on) {
  const at::TensorOptions floats = on.parameters.options();
  const at::Tensor trailer = at::zeros({kTrailerSlots}, floats);
  trailer[kCount].fill_(1);
  const at::Tensor sums = at::zeros({kSquareSums}, floats.dtype(at::kDouble));
  const at::Tensor decisions = at::zeros({2 * sizeof(StepDecision)}, floats.dtype(at::kByte));
  auto* decision = static_cast<StepDecision*>(decisions.mutable_data_ptr());

  const auto update = [=](const OptimizerSettings& settings, const StepDecision* obeyed = nullptr,
                          void* bfloat16 = nullptr) {
    C10_CUDA_CHECK(CudaFusedUpdate(CoefficientsFor(settings, kUpdateNumber, 1), on.ForUpdate(),
                                   on.gradients(), nullptr, obeyed,
                                   static_cast<uint16_t*>(bfloat16)));
  };
  const auto sum_squares = [=] {
    C10_CUDA_CHECK(
        CudaSumOfSquares(on.gradients(), on.size(), sums.mutable_data_ptr<double>(), nullptr));
  };
  const auto clipped = [=] {
    sum_squares();
    const Evidence evidence = {.trailer = trailer.const_data_ptr<float>(),
                               .square_sums = sums.const_data_ptr<double>(),
                               .clip_norm = kClipNorm};
    C10_CUDA_CHECK(CudaDecideStep(evidence, decision, decision + 1, nullptr));
    update(kAdamW, decision, on.bfloat16.mutable_data_ptr());
  };
  // A held update would return at once, and seem very fast.
  clipped();
  TORCH_CHECK(on.bfloat16.equal(on.parameters.to(at::kBFloat16)), "the update was held");

  Register(on, "AdamW", kAdamBytes, [=] { update(kAdamW); });
  Register(on, "ClippedAdamW", kClippedAdamBytes, [clipped, decisions] { clipped(); });
  Register(on, "Momentum", 20, [=] { update(kMomentum); });
  Register(on, "SumOfSquares", 4, sum_squares);
  Register(on, "FlagNonFinite", 4, [=] {
    C10_CUDA_CHECK(CudaFlagNonFinite(on.gradients(), on.size(),
                                     trailer.mutable_data_ptr<float>() + kNonFinite, nullptr));
  });
  Register(on, "Blend", 12, [=] {
    const Blend blend = {.inputs = {on.gradients(), on.first.const_data_ptr<float>()},
                         .outputs = {on.spare.mutable_data_ptr<float>()},
                         .weights = {{0.5, 0.5}},
                         .input_count = 2};
    C10_CUDA_CHECK(CudaFusedBlend(blend, on.size(), nullptr));
  });
}

void RegisterStandIns(const Buffers& on) {
  const float* gradient = on.gradients();
  const auto update = [=](double scale) {
    FusedUpdate(CoefficientsFor(kAdamW, kUpdateNumber, scale), on.ForUpdate(), {&gradient, 1});
  };
  Register(on, "AdamW", kAdamBytes, [=] { update(1); });
  Register(on, "ClippedAdamW", kClippedAdamBytes, [=] {
    update(ClipFactor(std::sqrt(SumOfSquares({&gradient, 1}, on.size())), kClipNorm));
    on.bfloat16.copy_(on.parameters);
  });
}

void Run(bool rehearse) {
  const Buffers on{rehearse ? at::randn({kRehearsalParameters})
                            : at::randn({kGpt2Parameters}, at::kCUDA)};
  RegisterPeers(on);
  (rehearse ? RegisterStandIns : RegisterKernels)(on);
  benchmark::RunSpecifiedBenchmarks();
  // They hold tensors, which must not outlive LibTorch.
  benchmark::ClearRegisteredBenchmarks();
}

}  // namespace
}  // namespace muster::kernels

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  const bool rehearse = argc == 2 && std::string_view(argv[1]) == "--rehearse";
  if (!rehearse && benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  try {
    muster::kernels::Run(rehearse);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
