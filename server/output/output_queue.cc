#include "server/output/output_queue.h"

#include <algorithm>
#include <thread>

#include "common/base/storage_address.h"
#include "common/storage/files.h"
#include "server/output/output_writer.h"

namespace muster {
namespace {

// Workers report ten times a second, and an object store charges for each request.
constexpr absl::Duration kObjectLogInterval = absl::Seconds(2);

const OutputTask::Log* AsLog(const OutputTask& task) {
  return std::get_if<OutputTask::Log>(&task.work);
}

}  // namespace

OutputQueue::~OutputQueue() {
  const auto all_ended = [this] {
    mutex_.AssertReaderHeld();
    return lines_.empty();
  };
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
  mutex_.Await(absl::Condition(&all_ended));
}

void OutputQueue::Add(OutputTask task) {
  const bool in_object_store = IsObjectAddress(task.spec.output());
  const std::string key = in_object_store ? task.job_uid : "";
  const absl::MutexLock lock(mutex_);
  const auto [entry, is_new] = lines_.try_emplace(key, Line{.in_object_store = in_object_store});
  entry->second.tasks.push_back(std::move(task));
  if (is_new) std::thread(&OutputQueue::Serve, this, key, std::ref(entry->second)).detach();
}

std::vector<OutputTask> OutputQueue::Take(Line& line) {
  const auto has_work = [&] {
    mutex_.AssertReaderHeld();
    return stopping_ || !line.tasks.empty();
  };
  // Steps that come a second time mean that a generation has ended, and the job waits for them.
  const auto is_urgent = [&] {
    mutex_.AssertReaderHeld();
    return stopping_ || std::ranges::any_of(line.tasks, [&](const OutputTask& task) {
             const OutputTask::Log* log = AsLog(task);
             return log == nullptr ? !OnlyLogs(task) : log->metrics.front().step() <= line.log_step;
           });
  };
  mutex_.Await(absl::Condition(&has_work));
  if (line.in_object_store) {
    mutex_.AwaitWithDeadline(absl::Condition(&is_urgent), line.log_time + kObjectLogInterval);
  }
  std::vector<OutputTask> taken;
  while (!line.tasks.empty()) {
    const OutputTask& next = line.tasks.front();
    if (!OnlyLogs(next) && !taken.empty()) break;
    if (OnlyLogs(next)) line.log_time = absl::Now();
    if (const OutputTask::Log* log = AsLog(next)) line.log_step = log->metrics.back().step();
    const bool is_last = !OnlyLogs(next) || !line.in_object_store;
    taken.push_back(std::move(line.tasks.front()));
    line.tasks.pop_front();
    if (is_last) break;
  }
  return taken;
}

void OutputQueue::Serve(const std::string& key, Line& line) {
  OutputWriter writer(start_time_);
  const absl::MutexLock lock(mutex_);
  while (true) {
    std::vector<OutputTask> tasks = Take(line);
    if (tasks.empty()) break;
    mutex_.unlock();
    const absl::Status status = writer.Run(tasks);
    for (const OutputTask& task : tasks) done_(task, status);
    mutex_.lock();
    const bool closed = std::holds_alternative<OutputTask::Close>(tasks.back().work);
    if (line.in_object_store && closed && line.tasks.empty()) break;
    if (stopping_ && IsStoreFailure(tasks.back().spec.output(), status)) break;
  }
  lines_.erase(key);
}

}  // namespace muster
