// Each kernel beside a plain pass that moves the same bytes and does next to no arithmetic.
// Where the two rates are equal, memory bounds the kernel.
#include <array>
#include <cstdint>
#include <vector>

#include <benchmark/benchmark.h>

#include "worker/kernels/cpu_kernels.h"

namespace muster::kernels {
namespace {

struct AdamBuffers {
  explicit AdamBuffers(int64_t size)
      : parameters(size, 1), first(size), second(size), gradient(size, 0.5F) {}

  std::vector<float> parameters;
  std::vector<float> first;
  std::vector<float> second;
  std::vector<float> gradient;
};

// Adam reads four floats for each parameter and writes three.
constexpr int64_t kAdamAccesses = 7;

void CountBytes(benchmark::State& state, int64_t accesses) {
  state.SetBytesProcessed(state.iterations() * state.range(0) * accesses * int64_t{sizeof(float)});
}

void FusedAdamW(benchmark::State& state) {
  const int64_t size = state.range(0);
  AdamBuffers adam(size);
  const UpdateCoefficients coefficients = CoefficientsFor({.weight_decay = 0.01}, 100, 1);
  const std::array<const float*, 1> gradients = {adam.gradient.data()};
  for ([[maybe_unused]] auto iteration : state) {
    FusedUpdate(coefficients,
                {.parameters = adam.parameters.data(),
                 .first_moment = adam.first.data(),
                 .second_moment = adam.second.data(),
                 .size = size},
                gradients);
  }
  CountBytes(state, kAdamAccesses);
}

[[gnu::target_clones("avx512f", "avx2", "default")]] void AddToAll(AdamBuffers& adam) {
  for (size_t i = 0; i < adam.gradient.size(); ++i) {
    const float gradient = adam.gradient[i];
    adam.parameters[i] += gradient;
    adam.first[i] += gradient;
    adam.second[i] += gradient;
  }
}

void PlainPassLikeAdamW(benchmark::State& state) {
  AdamBuffers adam(state.range(0));
  for ([[maybe_unused]] auto iteration : state) {
    AddToAll(adam);
    benchmark::ClobberMemory();
  }
  CountBytes(state, kAdamAccesses);
}

void FiniteCheck(benchmark::State& state) {
  const std::vector<float> values(state.range(0), 1);
  for ([[maybe_unused]] auto iteration : state) {
    benchmark::DoNotOptimize(AllFinite(values.data(), state.range(0)));
  }
  CountBytes(state, 1);
}

[[gnu::target_clones("avx512f", "avx2", "default")]] uint32_t OrOfAll(
    const std::vector<uint32_t>& words) {
  uint32_t bits = 0;
  for (const uint32_t word : words) bits |= word;
  return bits;
}

void PlainRead(benchmark::State& state) {
  const std::vector<uint32_t> words(state.range(0), 1);
  for ([[maybe_unused]] auto iteration : state) {
    benchmark::DoNotOptimize(OrOfAll(words));
    benchmark::ClobberMemory();
  }
  CountBytes(state, 1);
}

constexpr int64_t kInCache = 1 << 14;
constexpr int64_t kInMemory = 1 << 26;

BENCHMARK(FusedAdamW)->Arg(kInCache)->Arg(kInMemory);
BENCHMARK(PlainPassLikeAdamW)->Arg(kInCache)->Arg(kInMemory);
BENCHMARK(FiniteCheck)->Arg(kInCache)->Arg(kInMemory);
BENCHMARK(PlainRead)->Arg(kInCache)->Arg(kInMemory);

}  // namespace
}  // namespace muster::kernels

BENCHMARK_MAIN();
