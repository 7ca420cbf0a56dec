// How a step's rows become the vectors that the order server signs. Both sides work this out.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include <absl/status/status.h>

#include "muster/protocol/v1/order_server.pb.h"

namespace muster {

using protocol::v1::LaneShape;

// What gets one vector: a pair, one row of a pair, or under grab a row.
struct Unit {
  int partition;
  // The number of the pair, or under grab of the row, in the partition's order.
  int64_t index;
  // Where the unit's first row is in the step's batch.
  int64_t place;
  int rows;
  // That row is the second of its pair, so it counts negatively.
  bool is_second;
};

// Returns the units of `rows` rows of a step's batch, from the place `first` on. A partition's odd
// last row has no unit.
std::vector<Unit> UnitsOf(const LaneShape& shape, int64_t step, int64_t first, int64_t rows);

// Returns how many of the partition's rows the epoch's first `steps` use.
int64_t RowsDone(const LaneShape::Partition& partition, int64_t steps);
int64_t RowsInStep(const LaneShape& shape, int64_t step);
int64_t StepsPerEpoch(const LaneShape& shape);

inline int RowsPerSign(const LaneShape& shape) { return shape.pairs() ? 2 : 1; }
// Where each partition's signs start, and then their number.
std::vector<int64_t> SignOffsets(const LaneShape& shape);
// A sign beyond the end is plus.
inline bool IsMinus(std::string_view signs, int64_t index) {
  return index / 8 < std::ssize(signs) &&
         (static_cast<uint8_t>(signs[index / 8]) >> (index % 8) & 1U) != 0;
}

// Bounds what a lane makes the coordinator hold: a step's vectors, and four for each partition.
absl::Status CheckLaneShape(const LaneShape& shape);

// A Scan travels in pieces of at most this size.
inline constexpr size_t kScanPieceBytes = 1 << 20;

}  // namespace muster
