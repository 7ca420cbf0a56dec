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

struct Line {
  std::string time;
  std::string level;
  std::string message;
  JobPlace job;
};

JobPlace JobOf(const absl::LogEntry& entry) {
  if (job_of_line != nullptr) return *job_of_line;
  const std::function<JobPlace()>* current = job_of_process;
  // A check may fail under any lock.
  const bool fatal = entry.log_severity() == absl::LogSeverity::kFatal;
  return current == nullptr || fatal ? JobPlace() : (*current)();
}

std::string AsText(const Line& line) {
  std::string text = absl::StrFormat("%s %-7s %s", line.time, line.level, line.message);
  if (!line.job.name.empty()) {
    absl::StrAppendFormat(&text, " [job=%s generation=%d step=%d]", Printable(line.job.name),
                          line.job.generation, line.job.step);
  }
  return text;
}

std::string AsJson(const Line& line) {
  nlohmann::ordered_json object = {
      {"time", line.time}, {"level", line.level}, {"message", line.message}};
  if (!line.job.name.empty()) {
    object["job"] = Printable(line.job.name);
    object["generation"] = line.job.generation;
    object["step"] = line.job.step;
  }
  return object.dump();
}

// Writes each log message to standard error as one line of text or JSON.
class LineSink : public absl::LogSink {
 public:
  explicit LineSink(bool json) : json_(json) {}

  void Send(const absl::LogEntry& entry) override {
    const Line line{
        .time = absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", entry.timestamp(), absl::UTCTimeZone()),
        .level = absl::LogSeverityName(entry.log_severity()),
        .message = Printable(entry.text_message()),
        .job = JobOf(entry)};
    // One write, so that the lines of threads and processes do not mix.
    std::fputs(((json_ ? AsJson(line) : AsText(line)) + "\n").c_str(), stderr);
  }

 private:
  bool json_;
};

}  // namespace

void StartLogging(const LogOptions& options) {
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  if (options.warnings_only) absl::SetMinLogLevel(absl::LogSeverityAtLeast::kWarning);
  static auto* const sink = new LineSink(options.json);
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

}  // namespace muster
