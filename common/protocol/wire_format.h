// Floats as they travel between workers: whole, as bfloat16, or as 8 bits with a scale for each
// block of them.
#pragma once

#include <cstdint>
#include <span>

#include "muster/v1/job_spec.pb.h"

namespace muster::wire {

// Cutting values at multiples of this does not change how they are rounded.
inline constexpr int64_t kBlockValues = 256;
// The most values in one message to or from the relay, and in one call of it.
inline constexpr int64_t kPieceValues = 1 << 16;
inline constexpr int64_t kCallValues = 1 << 23;

inline bool Rounds(v1::NumberFormat format) { return format == v1::BFLOAT16 || format == v1::INT8; }
int64_t EncodedBytes(v1::NumberFormat format, int64_t count);

// Rounds to the nearest value that the format has. What is not finite stays so.
void Encode(v1::NumberFormat format, std::span<const float> values, char* bytes);
// Adds `factor` times the values in `bytes` to `sum`.
void AddDecoded(v1::NumberFormat format, const char* bytes, float factor, std::span<float> sum);

// Encodes `values`, zeroes them, and adds what the rounding took away to `remainder`.
void EncodeAndClear(v1::NumberFormat format, std::span<float> values, char* bytes,
                    std::span<float> remainder);

}  // namespace muster::wire
