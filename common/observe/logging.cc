#include "common/observe/logging.h"

#include <atomic>
#include <cstdio>
#include <string>

#include <absl/log/absl_log.h>
#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink.h>
#include <absl/log/log_sink_registry.h>
#include <absl/strings/str_format.h>
#include <nlohmann/json.hpp>

#include "common/base/text.h"

namespace muster {
namespace {

// A sink runs on the thread that logs.
thread_local const JobPlace* job_of_line = nullptr;
std::atomic<const std::function<JobPlace()>*> job_of_process = nullptr;
std::atomic<const std::function<void(const absl::LogEntry&)>*> receiver_of_copies = nullptr;

JobPlace JobOf(const absl::LogEntry& entry) {
  if (job_of_line != nullptr) return *job_of_line;
  const std::function<JobPlace()>* current = job_of_process;
  // A check may fail under any lock.
  const bool fatal = entry.log_severity() == absl::LogSeverity::kFatal;
  return current == nullptr || fatal ? JobPlace() : (*current)();
}

std::string FormatLine(const absl::LogEntry& entry, bool json) {
  const std::string time =
      absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", entry.timestamp(), absl::UTCTimeZone());
  const char* level = absl::LogSeverityName(entry.log_severity());
  const std::string message = Printable(entry.text_message());
  const JobPlace job = JobOf(entry);
  if (!json) {
    const std::string text = absl::StrFormat("%s %-7s %s", time, level, message);
    if (job.name.empty()) return text;
    return absl::StrFormat("%s [job=%s generation=%d step=%d]", text, Printable(job.name),
                           job.generation, job.step);
  }
  nlohmann::ordered_json object = {{"time", time}, {"level", level}, {"message", message}};
  if (!job.name.empty()) {
    object["job"] = Printable(job.name);
    object["generation"] = job.generation;
    object["step"] = job.step;
  }
  return object.dump();
}

// Writes each log message to standard error as one line of text or JSON.
class LineSink : public absl::LogSink {
 public:
  explicit LineSink(const LogOptions& options) : options_(options) {}

  void Send(const absl::LogEntry& entry) override {
    const auto* receive = receiver_of_copies.load();
    if (receive != nullptr && entry.log_severity() < absl::LogSeverity::kFatal) (*receive)(entry);
    if (options_.warnings_only && entry.log_severity() < absl::LogSeverity::kWarning) return;
    // One write, so that the lines of threads and processes do not mix.
    std::fputs((FormatLine(entry, options_.json) + "\n").c_str(), stderr);
  }

 private:
  LogOptions options_;
};

}  // namespace

void StartLogging(const LogOptions& options) {
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  if (options.warnings_only) absl::SetMinLogLevel(absl::LogSeverityAtLeast::kWarning);
  static auto* const sink = new LineSink(options);
  absl::AddLogSink(sink);
}

void LogAbout(const JobPlace& job, std::string_view message) {
  job_of_line = &job;
  ABSL_LOG(INFO) << message;
  job_of_line = nullptr;
}

void LogAllAbout(std::function<JobPlace()> current) {
  job_of_process = new std::function<JobPlace()>(std::move(current));
}

void CopyLinesTo(std::function<void(const absl::LogEntry&)> receive) {
  receiver_of_copies = new std::function<void(const absl::LogEntry&)>(std::move(receive));
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kInfo);
}

}  // namespace muster
