// The largest data that is accepted. docs/data.md lists these.
#pragma once

#include <cstdint>

namespace muster {

// One CSV file, after decompression.
inline constexpr int64_t kMaxCsvBytes = int64_t{4} << 30;
inline constexpr int64_t kMaxCsvLines = 50'000'000;
inline constexpr int64_t kMaxCsvCells = 500'000'000;
inline constexpr int64_t kMaxLineBytes = int64_t{1} << 20;

inline constexpr int64_t kMaxColumns = 20'000;
// The tables of one split. The free space in $TMPDIR limits them too.
inline constexpr int64_t kMaxTableRows = 1'000'000'000'000;

inline constexpr int64_t kMaxCategories = 1'000;
inline constexpr int64_t kMaxCategoryBytes = 1'000;
inline constexpr int64_t kMaxClasses = 50'000;
// The model's inputs, and its outputs.
inline constexpr int64_t kMaxWidth = int64_t{1} << 20;

}  // namespace muster
