// Vector kernels for the best instruction set that the CPU has. They take any length and
// alignment, and run on the calling thread.
//
// An element's result depends neither on its place in a buffer nor on the instruction set, so
// workers stay bit-identical however they slice their buffers.
#pragma once

#include <cstdint>
#include <span>

#include "worker/kernels/blend.h"
#include "worker/kernels/update_rule.h"

namespace muster::kernels {

// One optimizer step in one pass over memory. The gradient is the sum, in order, of the one or
// more `gradients`, each of `buffers.size` floats.
void FusedUpdate(const UpdateCoefficients& coefficients, const UpdateBuffers& buffers,
                 std::span<const float* const> gradients);

// Computes `blend` for the elements from `begin` up to `end`.
void FusedBlend(const Blend& blend, int64_t begin, int64_t end);

// Adds one or more buffers, in order. `sum` may be one of them, but must not partly overlap one.
void Sum(std::span<const float* const> addends, float* sum, int64_t size);

// Returns the squared norm of the buffers' sum. Its last bits depend on the instruction set.
double SumOfSquares(std::span<const float* const> addends, int64_t size);

// Returns the logarithm of the sum of the scores' exponentials. The last bits of both results
// depend on the instruction set.
double Softmax(const float* scores, float* shares, int64_t size);

bool AllFinite(const float* values, int64_t size);

}  // namespace muster::kernels
