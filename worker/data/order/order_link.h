#pragma once

#include <cstdint>
#include <optional>

#include <absl/status/statusor.h>

#include "muster/protocol/v1/order_server.pb.h"
#include "muster/protocol/v1/session.pb.h"
#include "muster/stored/v1/balance.pb.h"

namespace muster {

// A worker's way to the order server during one generation, whose abort ends all waits. For any
// number of threads. Its errors are ABORTED.
class OrderLink {
 public:
  virtual ~OrderLink() = default;

  // `steps` are those of the lane's epoch that are done.
  virtual absl::Status Open(int index, const protocol::v1::LaneShape& shape,
                            const stored::v1::Lane& lane, int64_t steps) = 0;
  // Sends in the background, and waits only while too much is queued. While the server is out of
  // reach, the vectors are dropped, so that training goes on.
  virtual void Post(protocol::v1::Chunk chunk) = 0;
  // Sends what is queued at once, and waits until it has arrived or been dropped.
  virtual void Flush() = 0;
  // Flushes, and waits for the other workers' chunks.
  virtual absl::StatusOr<stored::v1::Scan> Collect(int index, int64_t steps) = 0;
  // The norm of the job's running sums, as of the server's latest answer.
  virtual std::optional<double> sum_norm() const = 0;
};

// `link` may be null.
inline void NoteSumNorm(const OrderLink* link, protocol::v1::StepMetrics& metrics) {
  const std::optional<double> norm = link == nullptr ? std::nullopt : link->sum_norm();
  if (norm) metrics.set_order_sum_norm(*norm);
}

}  // namespace muster
