#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/synchronization/mutex.h>

#include "muster/stored/v1/job_record.pb.h"

struct sqlite3;

namespace muster {

// Stores the coordinator's jobs in SQLite. Any thread may call it.
class JobStore {
 public:
  // Locks the folder until this object is gone. `new_id` names a folder that has no id yet.
  static absl::StatusOr<std::unique_ptr<JobStore>> Open(const std::string& folder,
                                                        const std::string& new_id);
  ~JobStore();

  // Tells this folder from any other.
  const std::string& id() const { return id_; }

  absl::StatusOr<std::vector<stored::v1::JobRecord>> LoadAll();
  absl::StatusOr<stored::v1::JobRecord> Load(const std::string& name);
  // Makes all changes in one transaction, which is on disk when this returns.
  absl::Status Write(std::span<const stored::v1::JobRecord> saved,
                     std::span<const std::string> deleted);

 private:
  JobStore() = default;
  absl::Status Initialize(const std::string& new_id);
  // Runs one statement, and returns the first column of each row.
  absl::StatusOr<std::vector<std::string>> Run(const char* sql,
                                               const std::vector<std::string>& arguments = {});
  // Runs a query that selects records.
  absl::StatusOr<std::vector<stored::v1::JobRecord>> Select(
      const char* sql, const std::vector<std::string>& arguments = {});

  // Keeps a read out of a transaction.
  absl::Mutex mutex_;
  sqlite3* database_ = nullptr;
  std::string id_;
};

}  // namespace muster
