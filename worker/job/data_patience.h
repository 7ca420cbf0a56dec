#pragma once

#include <stop_token>

#include "worker/data/loader/job_data.h"
#include "worker/job/mailbox.h"

namespace muster {

// While it lives, a step whose rows are in an object store waits out the store's outages, which
// count as no stall. The wait ends with the generation, or when the job is to stop, so that it can
// still be paused, saved and cancelled.
class DataPatience {
 public:
  DataPatience(const JobData* data, Mailbox* mailbox, const std::stop_token& abort);
  DataPatience(const DataPatience&) = delete;
  DataPatience& operator=(const DataPatience&) = delete;
  ~DataPatience();

 private:
  const JobData* data_;
};

}  // namespace muster
