#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <absl/status/statusor.h>

#include "common/protocol/lane_shape.h"
#include "muster/stored/v1/balance.pb.h"

namespace muster {

// Signs the vectors of one epoch of one lane, step by step. The result does not depend on the order
// of a step's chunks. A vector that is lost or not finite gets a plus, and leaves the sum alone.
class Scanner {
 public:
  // With unequal shares of the batch, some partitions run ahead, and their pairs wait for their
  // turn. Beyond this many bytes of them, the earliest go out of turn. Each checkpoint holds them.
  static constexpr int64_t kMaxWaitingBytes = 8 << 20;

  // Refuses a shape past the limits, and a scan that does not fit it.
  static absl::StatusOr<Scanner> Resume(LaneShape shape, const stored::v1::Scan& scan);

  const LaneShape& shape() const { return shape_; }
  int64_t steps() const { return steps_; }
  // Returns the squared norm of all running sums together.
  double SumOfSquares() const;

  // Scans the next step, with the chunks of it that there are. They must have the right sizes.
  void Step(std::span<const protocol::v1::Chunk> chunks);
  stored::v1::Scan Save() const;

 private:
  // The pair's index, and then the partition: the order of the scan.
  using Turn = std::pair<int64_t, int>;
  struct Waiting {
    int rows = 0;
    std::vector<float> values;
  };
  // The mean that is subtracted from a partition's vectors, and the sum of those seen so far.
  struct Centre {
    std::vector<float> mean;
    std::vector<double> sum;
    int64_t count = 0;
  };

  explicit Scanner(LaneShape shape);

  void Take(const Unit& unit, const char* bytes);
  // The earliest turn whose rows are not all in the steps so far.
  Turn Frontier() const;
  void Sign(Turn turn, std::vector<float>& values);

  LaneShape shape_;
  std::vector<int64_t> offsets_;
  int64_t steps_ = 0;
  std::string signs_;
  std::vector<std::vector<float>> sums_;
  std::map<Turn, Waiting> waiting_;
  std::vector<Centre> centres_;
};

}  // namespace muster
