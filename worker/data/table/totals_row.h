// Spreadsheets often end in a row of sums, which would train as a huge outlier.
#pragma once

#include <span>
#include <string_view>

#include <absl/status/status.h>

#include "worker/data/table/table.h"

namespace muster {

// The row's first text if that is "Total", "Sum" or the like; otherwise empty.
std::string_view TotalsCaption(std::span<const std::string_view> cells);

// Refuses a file whose last row, though it has no such caption, sums the rows above it.
absl::Status CheckNoRowOfSums(const Table& table);

}  // namespace muster
