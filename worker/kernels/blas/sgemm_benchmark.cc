// The three products of a linear layer's step, by the worker's sgemm_ and by MKL's.
#include <dlfcn.h>

#include <vector>

#include <ATen/Parallel.h>
#include <benchmark/benchmark.h>

#include "worker/kernels/blas/sgemm.h"

namespace {

using Sgemm = void(const char*, const char*, const int*, const int*, const int*, const float*,
                   const float*, const int*, const float*, const int*, const float*, float*,
                   const int*);

// `library` tells dlsym where to look.
void LinearLayer(benchmark::State& state, void* library) {
  auto* sgemm = reinterpret_cast<Sgemm*>(dlsym(library, "sgemm_"));
  const auto rows = static_cast<int>(state.range(0));
  const auto in = static_cast<int>(state.range(1));
  const auto out = static_cast<int>(state.range(2));
  at::set_num_threads(static_cast<int>(state.range(3)));
  const auto matrix = [](int64_t height, int64_t width) {
    return std::vector(height * width, 1.0F);
  };
  const auto input = matrix(rows, in);
  const auto weight = matrix(out, in);
  auto output = matrix(rows, out);
  auto of_input = input;
  auto of_weight = weight;
  const float one = 1;
  const float zero = 0;
  while (state.KeepRunning()) {
    sgemm("T", "N", &out, &rows, &in, &one, weight.data(), &in, input.data(), &in, &zero,
          output.data(), &out);
    sgemm("N", "N", &in, &rows, &out, &one, weight.data(), &in, output.data(), &out, &zero,
          of_input.data(), &in);
    sgemm("N", "T", &in, &out, &rows, &one, input.data(), &in, output.data(), &out, &zero,
          of_weight.data(), &in);
  }
  state.counters["flops"] = {6.0 * rows * in * out, benchmark::Counter::kIsIterationInvariantRate};
}

void Shapes(benchmark::Benchmark* family) {
  family->ArgNames({"rows", "in", "out", "threads"})->UseRealTime();
  for (const int threads : {1, 2}) {
    family->Args({32, 64, 128, threads});
    family->Args({64, 784, 1024, threads});
    family->Args({64, 1024, 4096, threads});
    family->Args({16, 2048, 2048, threads});
    family->Args({256, 128, 8192, threads});
    family->Args({1024, 768, 3072, threads});
  }
}

BENCHMARK_CAPTURE(LinearLayer, muster, RTLD_DEFAULT)->Apply(Shapes);
BENCHMARK_CAPTURE(LinearLayer, mkl, RTLD_NEXT)->Apply(Shapes);

}  // namespace

int main(int argc, char** argv) {
  muster::kernels::OverrideSgemm();
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
