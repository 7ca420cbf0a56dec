#include "common/protocol/lane_shape.h"

#include <algorithm>

#include "common/base/status.h"
#include "common/spec/job_spec.h"

namespace muster {

int64_t RowsDone(const LaneShape::Partition& partition, int64_t steps) {
  return std::min(partition.rows(), steps * partition.rows_per_step());
}

int64_t RowsInStep(const LaneShape& shape, int64_t step) {
  int64_t rows = 0;
  for (const LaneShape::Partition& partition : shape.partitions()) {
    rows += RowsDone(partition, step + 1) - RowsDone(partition, step);
  }
  return rows;
}

int64_t StepsPerEpoch(const LaneShape& shape) {
  int64_t steps = 0;
  for (const LaneShape::Partition& partition : shape.partitions()) {
    steps = std::max(
        steps, (partition.rows() + partition.rows_per_step() - 1) / partition.rows_per_step());
  }
  return steps;
}

std::vector<int64_t> SignOffsets(const LaneShape& shape) {
  std::vector<int64_t> offsets = {0};
  for (const LaneShape::Partition& partition : shape.partitions()) {
    offsets.push_back(offsets.back() + partition.rows() / RowsPerSign(shape));
  }
  return offsets;
}

std::vector<Unit> UnitsOf(const LaneShape& shape, int64_t step, int64_t first, int64_t rows) {
  const int width = RowsPerSign(shape);
  std::vector<Unit> units;
  // Where the partition's rows start in the batch.
  int64_t start = 0;
  for (int index = 0; index < shape.partitions_size() && start < first + rows; ++index) {
    const LaneShape::Partition& partition = shape.partitions(index);
    const int64_t done = RowsDone(partition, step);
    const int64_t end = start + RowsDone(partition, step + 1) - done;
    const int64_t last =
        std::min({end, first + rows, start + partition.rows() / width * width - done});
    for (int64_t place = std::max(start, first); place < last; place += units.back().rows) {
      const int64_t position = done + place - start;
      const bool is_second = position % width == 1;
      const bool whole = width == 2 && !is_second && place + 1 < last;
      units.push_back({index, position / width, place, whole ? 2 : 1, is_second});
    }
    start = end;
  }
  return units;
}

absl::Status CheckLaneShape(const LaneShape& shape) {
  constexpr int64_t kMaxFloats = 1 << 27;
  constexpr int64_t kMaxRows = int64_t{1} << 32;
  int64_t vectors = 0;
  int64_t rows = 0;
  for (const auto& partition : shape.partitions()) {
    if (partition.rows() < 0 || partition.rows() > kMaxRows - rows ||
        partition.rows_per_step() < 1 || partition.rows_per_step() > kMaxRows) {
      return Invalid("ordering: balances at most ", kMaxRows, " rows");
    }
    rows += partition.rows();
    vectors += std::min(partition.rows_per_step(), partition.rows()) + 4;
  }
  const int64_t most = std::min(kMaxBalancedLength, kMaxFloats / std::max<int64_t>(vectors, 1));
  if (shape.length() >= 1 && shape.length() <= most) return absl::OkStatus();
  return Invalid(
      "ordering: vectors of ", shape.length(),
      " numbers are too long for this batch and its partitions; set sketch_size to between 1 and ",
      most);
}

}  // namespace muster
