#include "server/store/job_store.h"

#include <absl/cleanup/cleanup.h>
#include <sqlite3.h>

#include "common/base/status.h"
#include "common/storage/files.h"
#include "common/storage/roots.h"

namespace muster {

absl::StatusOr<std::unique_ptr<JobStore>> JobStore::Open(const std::string& folder,
                                                         const std::string& new_id) {
  const RootGrant own_folder(folder, FileAccess::kWrite);
  MUSTER_RETURN_IF_ERROR(CreateFolders(folder));
  const std::string path = JoinPath(folder, "muster.db");
  std::unique_ptr<JobStore> store(new JobStore());
  if (sqlite3_open(path.c_str(), &store->database_) != SQLITE_OK) {
    return Refused(path, ": ", sqlite3_errmsg(store->database_));
  }
  const absl::Status status = store->Initialize(new_id);
  if (absl::IsUnavailable(status)) return Refused("another coordinator is using ", folder);
  MUSTER_RETURN_IF_ERROR(At(path, status));
  return store;
}

JobStore::~JobStore() { sqlite3_close(database_); }

absl::Status JobStore::Initialize(const std::string& new_id) {
  // In exclusive mode the first access takes a lock that lasts until the process ends.
  MUSTER_RETURN_IF_ERROR(Run("PRAGMA locking_mode = EXCLUSIVE").status());
  MUSTER_RETURN_IF_ERROR(Run("PRAGMA journal_mode = WAL").status());
  MUSTER_RETURN_IF_ERROR(Run("PRAGMA synchronous = FULL").status());
  // In KiB. Records are seldom read, and the system caches them too.
  MUSTER_RETURN_IF_ERROR(Run("PRAGMA cache_size = -256").status());
  MUSTER_RETURN_IF_ERROR(Run("BEGIN EXCLUSIVE").status());
  MUSTER_ASSIGN_OR_RETURN(const auto version, Run("PRAGMA user_version"));
  if (version.at(0) == "0") {
    for (const char* sql : {"CREATE TABLE coordinator (id BLOB NOT NULL)",
                            "CREATE TABLE jobs (name BLOB PRIMARY KEY, record BLOB NOT NULL)",
                            "PRAGMA user_version = 1"}) {
      MUSTER_RETURN_IF_ERROR(Run(sql).status());
    }
    MUSTER_RETURN_IF_ERROR(Run("INSERT INTO coordinator VALUES (?)", {new_id}).status());
  } else if (version.at(0) != "1") {
    return Refused("has format version ", version.at(0), ", which needs a later release of Muster");
  }
  MUSTER_ASSIGN_OR_RETURN(const auto ids, Run("SELECT id FROM coordinator"));
  if (ids.size() != 1) return absl::DataLossError("is damaged: it has no id");
  id_ = ids[0];
  return Run("COMMIT").status();
}

absl::StatusOr<std::vector<stored::v1::JobRecord>> JobStore::LoadAll() {
  return Select("SELECT record FROM jobs");
}

absl::StatusOr<stored::v1::JobRecord> JobStore::Load(const std::string& name) {
  MUSTER_ASSIGN_OR_RETURN(auto records, Select("SELECT record FROM jobs WHERE name = ?", {name}));
  if (records.empty()) return absl::DataLossError("its record is missing");
  return std::move(records.front());
}

absl::StatusOr<std::vector<stored::v1::JobRecord>> JobStore::Select(
    const char* sql, const std::vector<std::string>& arguments) {
  const absl::MutexLock lock(mutex_);
  MUSTER_ASSIGN_OR_RETURN(const auto rows, Run(sql, arguments));
  std::vector<stored::v1::JobRecord> records;
  for (const std::string& row : rows) {
    if (!records.emplace_back().ParseFromString(row)) {
      return absl::DataLossError("a job's record is damaged");
    }
  }
  return records;
}

absl::Status JobStore::Write(std::span<const stored::v1::JobRecord> saved,
                             std::span<const std::string> deleted) {
  const absl::MutexLock lock(mutex_);
  MUSTER_RETURN_IF_ERROR(Run("BEGIN").status());
  absl::Cleanup roll_back = [&] { Run("ROLLBACK").IgnoreError(); };
  for (const stored::v1::JobRecord& record : saved) {
    MUSTER_RETURN_IF_ERROR(
        Run("REPLACE INTO jobs VALUES (?, ?)", {record.job().name(), record.SerializeAsString()})
            .status());
  }
  for (const std::string& name : deleted) {
    MUSTER_RETURN_IF_ERROR(Run("DELETE FROM jobs WHERE name = ?", {name}).status());
  }
  MUSTER_RETURN_IF_ERROR(Run("COMMIT").status());
  std::move(roll_back).Cancel();
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> JobStore::Run(const char* sql,
                                                       const std::vector<std::string>& arguments) {
  sqlite3_stmt* statement = nullptr;
  const absl::Cleanup finalize = [&] { sqlite3_finalize(statement); };
  int result = sqlite3_prepare_v2(database_, sql, -1, &statement, nullptr);
  int index = 0;
  for (const std::string& argument : arguments) {
    if (result != SQLITE_OK) break;
    result =
        sqlite3_bind_blob64(statement, ++index, argument.data(), argument.size(), SQLITE_STATIC);
  }
  std::vector<std::string> rows;
  if (result == SQLITE_OK) {
    while ((result = sqlite3_step(statement)) == SQLITE_ROW) {
      const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement, 0));
      rows.emplace_back(bytes, bytes + sqlite3_column_bytes(statement, 0));
    }
  }
  if (result == SQLITE_DONE) return rows;
  return absl::Status(result == SQLITE_BUSY ? absl::StatusCode::kUnavailable
                                            : absl::StatusCode::kFailedPrecondition,
                      sqlite3_errmsg(database_));
}

}  // namespace muster
