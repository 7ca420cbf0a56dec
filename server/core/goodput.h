#pragma once

#include <cstdint>

#include "server/core/job_journal.h"

namespace muster {

// Works out the share of the time from a job's first step to its latest that went into steps that
// count. The time of those is part of the training state, so a rollback takes it back too.
class Goodput {
 public:
  explicit Goodput(JobJournal* journal) : journal_(journal) {}

  // Takes each report that is not behind the job's step.
  void Observe(const protocol::v1::Report& report);

 private:
  JobJournal* journal_;
  int64_t step_ = 0;
};

}  // namespace muster
