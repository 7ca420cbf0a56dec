#pragma once

#include <map>
#include <memory>
#include <thread>

#include <absl/status/status.h>
#include <absl/synchronization/mutex.h>

#include "server/core/context.h"

namespace muster {

// The coordinator's connection to one worker. Its methods are thread-safe, and must not block.
class WorkerLink {
 public:
  virtual ~WorkerLink() = default;
  // A plan that has not left yet may be replaced by a newer one. Does nothing after Close.
  virtual void Send(WorkerPlan plan) = 0;
  virtual void Close(const absl::Status& status) = 0;
};

// Sends plans on a thread of its own, since each costs a system call and a regrouping has one for
// every member. A link that has several waiting gets only the newest.
class Outbox {
 public:
  using Plans = std::map<std::shared_ptr<WorkerLink>, WorkerPlan>;

  ~Outbox();

  void Post(Plans plans);

 private:
  void Run();

  absl::Mutex mutex_;
  Plans waiting_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_{[this] { Run(); }};
};

}  // namespace muster
