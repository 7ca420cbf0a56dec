#pragma once

#include <string>

#include "muster/stored/v1/job_record.pb.h"
#include "server/core/context.h"

namespace muster {

// A job's record and event history. Every change that must outlive a restart goes through here.
class JobJournal {
 public:
  JobJournal(stored::v1::JobRecord record, Context* context)
      : record_(std::move(record)), context_(context) {}

  const stored::v1::JobRecord& record() const { return record_; }
  const v1::Job& job() const { return record_.job(); }
  const v1::JobSpec& spec() const { return job().spec(); }
  absl::Time now() const { return context_->now; }

  // Returns the record, for a change that must be stored before anyone learns of it.
  stored::v1::JobRecord& Change();
  // Returns the job, for progress that need not be stored: workers report it again after a restart.
  v1::Job& Observe() { return *record_.mutable_job(); }

  void AddEvent(v1::Event::Kind kind, const std::string& message);
  void AddEventAt(int64_t step, v1::Event::Kind kind, const std::string& message);
  // Adds a notice unless the history has it already, as when every worker makes the same one.
  void AddNotice(const std::string& message, int64_t step);
  void Queue(decltype(OutputTask::work) work);

 private:
  stored::v1::JobRecord record_;
  Context* context_;
};

}  // namespace muster
