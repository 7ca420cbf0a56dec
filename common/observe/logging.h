// Where ABSL_LOG goes, also that of libraries: to standard error, one line for each message.
#pragma once

#include <functional>
#include <string_view>

#include <absl/log/log_entry.h>

#include "common/protocol/job_place.h"

namespace muster {

struct LogOptions {
  bool warnings_only = false;
  bool json = false;
};

// A process may call this at most once.
void StartLogging(const LogOptions& options);

// Logs one line about `job`, in a process that serves many jobs.
void LogAbout(const JobPlace& job, std::string_view message);

// For a process that serves one job at a time: each later line is about `current()`, which any
// thread may call until the process ends. It must not log, nor take a lock that is held to log.
void LogAllAbout(std::function<JobPlace()> current);

// Also gives each later line to `receive`, even one that `warnings_only` leaves out, but no fatal
// one. The rules for `current` hold for it too.
void CopyLinesTo(std::function<void(const absl::LogEntry&)> receive);

}  // namespace muster
