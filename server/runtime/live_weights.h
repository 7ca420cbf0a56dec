#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/synchronization/mutex.h>

#include "common/formats/safetensors.h"
#include "muster/protocol/v1/parameter_relay.pb.h"

namespace muster {

struct Weights {
  SafetensorsFile file;
  int64_t step;
};

// Passes a live job's weights from a worker's memory to their readers. In between they are in a
// file in $TMPDIR that has no name, so that a slow reader holds up no worker. For any thread.
class LiveWeights {
 public:
  // The newest weights that have come for one job, for as long as a reader has this.
  class Delivery {
   public:
    // Unset unless they answer that request or a later one.
    std::optional<Weights> Since(int64_t request) const;

   private:
    friend class LiveWeights;
    mutable absl::Mutex mutex_;
    int64_t request_ ABSL_GUARDED_BY(mutex_) = 0;
    std::optional<Weights> weights_ ABSL_GUARDED_BY(mutex_);
  };

  // Returns where the job's weights will arrive. A reader calls this before it asks for them.
  std::shared_ptr<const Delivery> Expect(const std::string& job_uid);
  // `next` returns null after the last piece.
  absl::Status Receive(const protocol::v1::SendWeightsRequest& first,
                       absl::FunctionRef<const std::string*()> next);

 private:
  absl::Mutex mutex_;
  std::map<std::string, std::weak_ptr<Delivery>> deliveries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace muster
