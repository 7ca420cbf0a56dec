// The simulated GPUs as LibTorch's CUDA devices: their guard, allocators and generators.
#pragma once

#include <ATen/core/Generator.h>
#include <c10/core/Stream.h>

#include "tests/simulated_gpu/streams.h"

namespace muster::simulated {

Stream* CurrentStream(int gpu);
Stream* StreamOf(c10::Stream stream);
// A CPU generator for the work that is queued now on the GPU. Seeding makes a new one, so that
// queued work keeps its numbers.
at::Generator CurrentDraws(int gpu);

}  // namespace muster::simulated
