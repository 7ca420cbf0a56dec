#include "worker/kernels/blas/sgemm.h"

#include <dlfcn.h>

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/randn.h>
#include <gtest/gtest.h>

namespace muster::kernels {
namespace {

TEST(Sgemm, ComesBeforeMkl) {
  ASSERT_NE(dlsym(RTLD_NEXT, "sgemm_"), nullptr);
  EXPECT_NE(dlsym(RTLD_DEFAULT, "sgemm_"), dlsym(RTLD_NEXT, "sgemm_"));
}

// A view with longer rows or columns around it.
at::Tensor RandomMatrix(int64_t rows, int64_t columns, bool transposed) {
  return transposed ? RandomMatrix(columns, rows, false).t()
                    : at::randn({rows, columns + 3}).narrow(1, 1, columns);
}

TEST(Sgemm, GivesLibTorchItsProductsInEveryLayoutOnAnyThreads) {
  OverrideSgemm();
  at::manual_seed(0);
  for (const int threads : {1, 3, 5}) {
    at::set_num_threads(threads);
    for (const auto& [rows, columns] : {std::pair(300, 130), {130, 300}, {2, 50}}) {
      for (int layout = 0; layout < 8; ++layout) {
        const at::Tensor left = RandomMatrix(rows, 150, (layout & 1) != 0);
        const at::Tensor right = RandomMatrix(150, columns, (layout & 2) != 0);
        const at::Tensor result = RandomMatrix(rows, columns, (layout & 4) != 0);
        const at::Tensor expected =
            result.to(at::kDouble).addmm(left.to(at::kDouble), right.to(at::kDouble), 2, -0.5);
        result.addmm_(left, right, 2, -0.5);
        // The terms are of the order of 1.
        EXPECT_LT(expected.sub(result).abs().max().item<double>(), 1e-4)
            << threads << " threads, " << rows << " rows, layout " << layout;
      }
    }
  }
}

}  // namespace
}  // namespace muster::kernels
