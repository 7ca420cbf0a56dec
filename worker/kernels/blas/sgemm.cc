#include "worker/kernels/blas/sgemm.h"

#include <dlfcn.h>

#include <algorithm>
#include <cctype>

#include <ATen/Parallel.h>
#include <absl/log/absl_check.h>

#include "worker/kernels/blas/cpu_product.h"

namespace muster::kernels {
namespace {

// A product with a shorter side does not repay the copy of its right factor.
constexpr int kShortestSide = 4;
// Threads do not share that copy, so MKL is left those that many would work on.
constexpr int kMostThreads = 4;
// A thread's share is a multiple of this many rows or columns, and at least this much work.
constexpr int64_t kStrip = 64;
constexpr int64_t kMultiplicationsPerTask = 1 << 20;

using Sgemm = void(const char*, const char*, const int*, const int*, const int*, const float*,
                   const float*, const int*, const float*, const int*, const float*, float*,
                   const int*);

// It stays null if LibTorch keeps its BLAS private, and such a LibTorch never calls ours.
Sgemm* library_sgemm = nullptr;

// MKL is tuned for Intel's processors.
bool BeatsMkl() {
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx2") &&
         at::get_num_threads() <= kMostThreads;
}

// BLAS's matrices are column-major, and this is the transpose of one.
Factor AsFactor(const float* data, int stride, char form) {
  return std::toupper(form) == 'N' ? Factor{data, stride, 1} : Factor{data, 1, stride};
}

void MultiplyInParallel(const Product& whole) {
  const int64_t side = std::max(whole.rows, whole.columns);
  const int64_t per_strip = kStrip * std::min(whole.rows, whole.columns) * whole.depth;
  at::parallel_for(0, (side + kStrip - 1) / kStrip, 1 + kMultiplicationsPerTask / per_strip,
                   [&](int64_t first_strip, int64_t end_strip) {
                     const int64_t begin = first_strip * kStrip;
                     const int64_t size = std::min(side, end_strip * kStrip) - begin;
                     Product part = whole;
                     if (side == whole.columns) {
                       part.columns = size;
                       part.right.data = whole.right.At(0, begin);
                       part.result += begin;
                     } else {
                       part.rows = size;
                       part.left.data = whole.left.At(begin, 0);
                       part.result += begin * whole.result_row_stride;
                     }
                     Multiply(part);
                   });
}

}  // namespace

void OverrideSgemm() { library_sgemm = reinterpret_cast<Sgemm*>(dlsym(RTLD_NEXT, "sgemm_")); }

// NOLINTNEXTLINE(readability-identifier-naming): BLAS's name.
extern "C" void sgemm_(const char* a_form, const char* b_form, const int* m, const int* n,
                       const int* k, const float* alpha, const float* a, const int* a_stride,
                       const float* b, const int* b_stride, const float* beta, float* c,
                       const int* c_stride) {
  // With an alpha of 0, BLAS does not read the factors.
  if (std::min({*m, *n, *k}) < kShortestSide || *alpha == 0 || !BeatsMkl()) {
    ABSL_CHECK(library_sgemm != nullptr) << "dlsym has found no sgemm_ in LibTorch's BLAS";
    return library_sgemm(a_form, b_form, m, n, k, alpha, a, a_stride, b, b_stride, beta, c,
                         c_stride);
  }
  MultiplyInParallel({.rows = *n,
                      .columns = *m,
                      .depth = *k,
                      .left = AsFactor(b, *b_stride, *b_form),
                      .right = AsFactor(a, *a_stride, *a_form),
                      .result = c,
                      .result_row_stride = *c_stride,
                      .scale = *alpha,
                      .keep = *beta});
}

}  // namespace muster::kernels
