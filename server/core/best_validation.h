#pragma once

#include <cstdint>
#include <map>

#include "server/core/job_journal.h"

namespace muster {

// Keeps `Job.best_validation`. Only the training state says which validation is the best, and only
// a note has all of its metrics. The two may arrive in either order.
class BestValidation {
 public:
  explicit BestValidation(JobJournal* journal) : journal_(journal) {}

  void OnValidation(const v1::Validation& validation);
  // Takes the standing of each report that is not behind the job's step, after that report's notes.
  void OnStanding(const stored::v1::Standing& standing);

 private:
  void Set(const v1::Validation& best);

  JobJournal* journal_;
  // By step: those that no standing has judged yet, and earlier bests, which a rollback brings
  // back.
  std::map<int64_t, v1::Validation> unjudged_;
  std::map<int64_t, v1::Validation> bests_;
};

}  // namespace muster
