#include "server/history/worker_logs.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <set>

#include <absl/log/absl_log.h>
#include <nlohmann/json.hpp>

#include "common/base/proto_time.h"
#include "common/base/text.h"

namespace muster {
namespace {

// A job has up to two files.
constexpr uintmax_t kFullLogBytes = 2 << 20;

std::string LineText(const WorkerLines& batch, const protocol::v1::LoggedLine& line) {
  const nlohmann::ordered_json object = {
      {"unix_micros", absl::ToUnixMicros(FromProto(line.time()))},
      {"worker", batch.worker},
      {"level", absl::LogSeverityName(absl::NormalizeLogSeverity(line.severity()))},
      {"step", line.step()},
      {"message", Printable(line.text())},
      {"job_uid", batch.job_uid},
      {"seat", batch.seat},
      {"number", line.number()}};
  return object.dump() + "\n";
}

v1::LogEntry EntryOf(const nlohmann::json& object) {
  v1::LogEntry entry;
  *entry.mutable_time() = ToProto(absl::FromUnixMicros(object.at("unix_micros")));
  entry.set_worker(object.at("worker").get<std::string>());
  entry.set_level(object.at("level").get<std::string>());
  entry.set_step(object.at("step"));
  entry.set_message(object.at("message").get<std::string>());
  return entry;
}

}  // namespace

WorkerLogs::WorkerLogs(const std::string& state_dir)
    : folder_(std::filesystem::path(state_dir) / "logs") {}

void WorkerLogs::Append(std::span<const WorkerLines> batches) {
  std::map<std::string, std::string> texts;
  for (const WorkerLines& batch : batches) {
    for (const auto& line : batch.lines) texts[batch.job_name] += LineText(batch, line);
  }
  if (texts.empty()) return;
  const absl::MutexLock lock(mutex_);
  std::error_code error;
  std::filesystem::create_directory(folder_, error);
  for (const auto& [name, text] : texts) {
    if (std::filesystem::file_size(NewerFile(name), error) >= kFullLogBytes && !error) {
      std::filesystem::rename(NewerFile(name), OlderFile(name), error);
    }
    if (std::ofstream(NewerFile(name), std::ios::app) << text << std::flush) continue;
    ABSL_LOG_EVERY_N_SEC(WARNING, 600) << "cannot save the workers' lines in " << folder_.string();
  }
}

v1::GetJobLogResponse WorkerLogs::Of(const v1::Job& job) {
  std::vector<std::string> lines;
  {
    const absl::MutexLock lock(mutex_);
    for (const std::filesystem::path& path : {OlderFile(job.name()), NewerFile(job.name())}) {
      std::ifstream file(path);
      for (std::string line; std::getline(file, line);) lines.push_back(std::move(line));
    }
  }
  v1::GetJobLogResponse log;
  std::set<std::pair<int64_t, int64_t>> seen;
  for (const std::string& line : lines) {
    try {
      const auto object = nlohmann::json::parse(line);
      if (object.at("job_uid") == job.uid() &&
          seen.emplace(object.at("seat").get<int64_t>(), object.at("number").get<int64_t>())
              .second) {
        *log.add_entries() = EntryOf(object);
      }
    } catch (const nlohmann::json::exception&) {
      continue;  // A crash or a full disk has torn it.
    }
  }
  std::stable_sort(
      log.mutable_entries()->pointer_begin(), log.mutable_entries()->pointer_end(),
      [](const v1::LogEntry* a, const v1::LogEntry* b) { return a->time() < b->time(); });
  return log;
}

void WorkerLogs::Forget(const std::string& job_name) {
  const absl::MutexLock lock(mutex_);
  std::error_code ignored;
  std::filesystem::remove(OlderFile(job_name), ignored);
  std::filesystem::remove(NewerFile(job_name), ignored);
}

std::filesystem::path WorkerLogs::NewerFile(const std::string& job_name) const {
  return folder_ / (job_name + ".jsonl");
}

std::filesystem::path WorkerLogs::OlderFile(const std::string& job_name) const {
  return folder_ / (job_name + ".jsonl.1");
}

}  // namespace muster
