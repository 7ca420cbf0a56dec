// What the kernels of averaging are held to, on any device.
#pragma once

#include <functional>
#include <span>

#include "worker/kernels/blend.h"
#include "worker/kernels/testing/update_suite.h"

namespace muster::kernels {

// Where the kernels see the buffers, which hold the results once `launch` has returned.
using Launch = std::function<void(std::span<float* const> buffers)>;
using OnDevice = std::function<void(std::span<GuardedBuffer> buffers, const Launch& launch)>;

void OnHost(std::span<GuardedBuffer> buffers, const Launch& launch);

void ExpectBlendsRightly(const OnDevice& on_device,
                         const std::function<void(const Blend&, int64_t size)>& kernel);
void ExpectPullsAfterMomentum(
    const OnDevice& on_device,
    const std::function<void(const UpdateCoefficients&, const UpdateBuffers&, const float*)>&
        kernel);

}  // namespace muster::kernels
