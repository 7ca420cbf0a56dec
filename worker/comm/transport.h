#pragma once

#include <cstdint>
#include <span>

#include <absl/status/status.h>

#include "muster/v1/job_spec.pb.h"

namespace muster {

// How the workers of an averaging job reach each other, with values in the host's memory. One
// caller at a time. Every worker makes the same calls in the same order, and all get the same bits.
// After an error the outputs are garbage and the transport must be discarded.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual absl::Status Sum(std::span<double> values) = 0;
  // The values travel in `format`, and are added as floats or better. If the format rounds, the
  // workers' remainders, which have as many values, together gain what the sum has lost to that.
  virtual absl::Status Sum(std::span<float> values, v1::NumberFormat format,
                           std::span<float> remainder) = 0;
  // Other workers than `from` and those in `to` need no `bytes`.
  virtual absl::Status Copy(void* bytes, int64_t size, int from, std::span<const int> to) = 0;

  // How many bytes this worker has sent so far.
  virtual int64_t bytes_sent() const = 0;
};

}  // namespace muster
