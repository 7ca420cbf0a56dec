#include "worker/data/table/cached_tables.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <optional>
#include <utility>

#include <absl/crc/crc32c.h>
#include <absl/log/absl_log.h>
#include <nlohmann/json.hpp>

#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/storage/files.h"
#include "common/storage/in_parallel.h"
#include "worker/data/table/cache_entry.h"
#include "worker/data/table/encoded_rows.h"

namespace muster {
namespace {

using nlohmann::json;
using stored::v1::Preprocessing;

// CBOR keeps every bit of a double, and takes strings that are not UTF-8.
std::string ToCbor(const json& value) {
  std::string bytes;
  json::to_cbor(value, bytes);
  return bytes;
}

// A copy can keep a file's size and time, but not its inode and the time of its last change.
absl::StatusOr<json> LocalVersion(const std::string& path) {
  struct stat facts{};
  if (stat(path.c_str(), &facts) != 0) return absl::ErrnoToStatus(errno, path);
  return json::array({facts.st_dev, facts.st_ino, facts.st_ctim.tv_sec, facts.st_ctim.tv_nsec});
}

json DescribeExtents(std::span<const Extent> extents) {
  json list = json::array();
  for (const Extent& extent : extents) list.push_back({extent.least, extent.most, extent.symbol});
  return list;
}

// Everything that decides the results, other than the arguments of the calls.
absl::StatusOr<std::string> CacheKey(const TablePlan& plan) {
  const DataRequest& request = plan.request;
  std::vector<json> versions(request.paths.size());
  MUSTER_RETURN_IF_ERROR(InParallel(versions.size(), [&](size_t index) -> absl::Status {
    const std::string& path = request.paths[index];
    // This keeps to the roots, so the cache serves only what the process may read.
    MUSTER_ASSIGN_OR_RETURN(const FileVersion version, VersionOf(path));
    versions[index] = json::array({path, version.tag});
    if (IsObjectAddress(path)) return absl::OkStatus();
    MUSTER_ASSIGN_OR_RETURN(versions[index][2], LocalVersion(path));
    return absl::OkStatus();
  }));
  v1::Data data = plan.data;
  data.clear_train();
  data.clear_validation();
  data.clear_mix();
  data.clear_partitions();
  data.clear_partition_by_file();
  json key = {{"files", versions},
              {"data", data.SerializeAsString()},
              {"loss", request.spec->loss()},
              {"labelled", request.labelled}};
  // Another build may encode differently.
  MUSTER_ASSIGN_OR_RETURN(key["program"], LocalVersion("/proc/self/exe"));
  if (data.has_validation_fraction()) key["seed"] = request.spec->seed();
  if (request.preprocessing != nullptr) key["trained"] = request.preprocessing->SerializeAsString();
  if (request.needs != nullptr) {
    key["output"] = DescribeExtents(request.needs->output);
    for (const InputNeed& need : request.needs->inputs) {
      key["inputs"].push_back({need.kind, DescribeExtents(need.shape), need.entries, need.classes,
                               need.ignore_index ? json(*need.ignore_index) : json()});
    }
  }
  return ToCbor(key);
}

// The key fixes the held-out rows, so this only has to tell them from the others.
json DescribeList(const RowList& rows) { return {rows.size(), rows.size() > 0 ? rows[0] : 0}; }

json DescribeMoments(std::span<const Moments> moments) {
  json list = json::array();
  for (const Moments& it : moments)
    list.push_back({it.count(), it.blanks(), it.mean(), it.squares()});
  return list;
}

bool HasChecksum(const TemporaryFile& file, uint32_t expected) {
  constexpr int64_t kPieceBytes = 1 << 20;
  absl::crc32c_t crc{0};
  std::string piece;
  for (int64_t offset = 0; offset < file.size(); offset += kPieceBytes) {
    piece.resize(std::min(kPieceBytes, file.size() - offset));
    if (!file.ReadAt(offset, std::ssize(piece), piece.data()).ok()) return false;
    crc = absl::ExtendCrc32c(crc, piece);
  }
  return static_cast<uint32_t>(crc) == expected;
}

// Keeps a record of each call's result and notices, under a name that holds the call's arguments.
class CachedTables final : public DataFiles {
 public:
  CachedTables(TablePlan plan, std::string key, std::unique_ptr<CacheEntry> entry)
      : plan_(std::move(plan)), key_(std::move(key)), entry_(std::move(entry)) {}

  absl::Status FindPlaces(Notices& notices) {
    const auto compute = [&](Notices& said) -> absl::StatusOr<json> {
      said = parse_notices_;
      return json(parsed_->places().RowsPerFile());
    };
    MUSTER_ASSIGN_OR_RETURN(const json counts, FindOrCompute("places", notices, compute));
    for (size_t index = 0; index < counts.size(); ++index) {
      places_.StartFile(plan_.request.paths[index]);
      places_.AddRows(counts[index]);
    }
    return absl::OkStatus();
  }

  const RowPlaces& places() const override { return places_; }
  bool is_large() const override { return true; }

  absl::StatusOr<std::vector<Moments>> Measure(const RowList& rows) const override {
    const auto compute = [&](Notices& /*said*/) -> absl::StatusOr<json> {
      MUSTER_ASSIGN_OR_RETURN(const std::vector<Moments> moments, parsed_->Measure(rows));
      return DescribeMoments(moments);
    };
    Notices none;
    MUSTER_ASSIGN_OR_RETURN(const json list,
                            FindOrCompute(ToCbor({"measure", DescribeList(rows)}), none, compute));
    std::vector<Moments> moments;
    for (const json& it : list) moments.emplace_back(it[0], it[1], it[2], it[3]);
    return moments;
  }

  absl::StatusOr<Preprocessing> Fit(const RowList& rows, std::span<const Moments> moments,
                                    Notices& notices) const override {
    const auto compute = [&](Notices& said) -> absl::StatusOr<json> {
      MUSTER_ASSIGN_OR_RETURN(const Preprocessing fitted, parsed_->Fit(rows, moments, said));
      return json(fitted.SerializeAsString());
    };
    const std::string name = ToCbor({"fit", DescribeList(rows), DescribeMoments(moments)});
    MUSTER_ASSIGN_OR_RETURN(const json bytes, FindOrCompute(name, notices, compute));
    Preprocessing result;
    if (result.ParseFromString(bytes.get<std::string>())) return result;
    return absl::InternalError("the cached preprocessing cannot be parsed");
  }

  absl::StatusOr<Encoded> Encode(const RowList& rows, const Preprocessing& preprocessing,
                                 Notices& notices) const override {
    const std::string name =
        ToCbor({"encode", DescribeList(rows), preprocessing.SerializeAsString()});
    rows_path_ = entry_->AttachmentPath(name);
    if (const std::optional<json> record = Find(name)) {
      if (std::optional<Encoded> encoded = OpenRows((*record)["result"], rows.size())) {
        AddNotices(*record, notices);
        return *std::move(encoded);
      }
    }
    Encoded encoded;
    const auto compute = [&](Notices& said) -> absl::StatusOr<json> {
      MUSTER_ASSIGN_OR_RETURN(encoded, parsed_->Encode(rows, preprocessing, said));
      json result = {{"crc32c", encoded.crc32c},
                     {"has_ignored_labels", encoded.has_ignored_labels},
                     {"has_blanks", encoded.has_blanks}};
      for (const Field& field : encoded.examples->fields()) {
        result["fields"].push_back({{"integer", field.integer}, {"shape", field.shape}});
      }
      return result;
    };
    const absl::Status status = Compute(name, notices, compute).status();
    if (status.ok()) return encoded;
    // The part that was written may be what has filled the disk.
    std::remove(rows_path_.c_str());
    return status;
  }

 private:
  // May use `parsed_`.
  using Computation = absl::FunctionRef<absl::StatusOr<json>(Notices& said)>;

  static void AddNotices(const json& record, Notices& notices) {
    for (const json& notice : record["notices"]) notices.push_back(notice);
  }

  std::optional<json> Find(std::string_view name) const {
    const std::optional<std::string> bytes = entry_->Read(name);
    if (!bytes) return std::nullopt;
    return std::optional<json>(std::in_place, json::from_cbor(*bytes));
  }

  absl::StatusOr<json> FindOrCompute(std::string_view name, Notices& notices,
                                     Computation compute) const {
    const std::optional<json> record = Find(name);
    if (!record) return Compute(name, notices, compute);
    AddNotices(*record, notices);
    return (*record)["result"];
  }

  absl::StatusOr<json> Compute(std::string_view name, Notices& notices, Computation compute) const {
    if (parsed_ == nullptr) MUSTER_RETURN_IF_ERROR(Parse());
    Notices said;
    MUSTER_ASSIGN_OR_RETURN(json result, compute(said));
    MUSTER_RETURN_IF_ERROR(entry_->Write(name, ToCbor({{"result", result}, {"notices", said}})));
    notices.insert(notices.end(), said.begin(), said.end());
    return result;
  }

  absl::Status Parse() const {
    entry_->Evict(plan_.least_bytes());
    const auto make_file = [this](int64_t bytes) {
      entry_->Evict(bytes);
      return TemporaryFile::Create(rows_path_);
    };
    MUSTER_ASSIGN_OR_RETURN(auto parsed, ParseTables(plan_, parse_notices_, make_file));
    MUSTER_ASSIGN_OR_RETURN(const std::string key, CacheKey(plan_));
    if (key != key_) {
      return Refused(plan_.request.paths[0],
                     plan_.request.paths.size() > 1 ? " or a file after it" : "",
                     ": was changed while it was read");
    }
    parsed_ = std::move(parsed);
    return absl::OkStatus();
  }

  // Returns nothing if the file is missing or damaged.
  std::optional<Encoded> OpenRows(const json& result, int64_t rows) const {
    Encoded encoded{.crc32c = result["crc32c"],
                    .has_ignored_labels = result["has_ignored_labels"],
                    .has_blanks = result["has_blanks"].get<std::vector<bool>>()};
    std::vector<Field> fields;
    for (const json& field : result["fields"]) {
      fields.push_back(
          {.integer = field["integer"], .shape = field["shape"].get<std::vector<int64_t>>()});
    }
    absl::StatusOr<TemporaryFile> file = TemporaryFile::Open(rows_path_);
    if (!file.ok() || file->size() != rows * EncodedBytes(fields) ||
        !HasChecksum(*file, encoded.crc32c)) {
      return std::nullopt;
    }
    SetRowsInBlocks(std::move(fields), *std::move(file), plan_.budget, encoded);
    return encoded;
  }

  TablePlan plan_;
  std::string key_;
  std::unique_ptr<CacheEntry> entry_;
  RowPlaces places_;
  // Null until a result is missing.
  mutable std::unique_ptr<DataFiles> parsed_;
  mutable Notices parse_notices_;
  // The file of the rows that Encode is working on.
  mutable std::string rows_path_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DataFiles>> OpenCachedTables(const TablePlan& plan,
                                                            Notices& notices) {
  MUSTER_ASSIGN_OR_RETURN(std::string key, CacheKey(plan));
  absl::StatusOr<std::unique_ptr<CacheEntry>> entry = CacheEntry::Lock(key);
  if (!entry.ok()) {
    ABSL_LOG(WARNING) << "the table is not cached: " << entry.status().message();
    return ParseTables(plan, notices);
  }
  auto tables = std::make_unique<CachedTables>(plan, std::move(key), *std::move(entry));
  MUSTER_RETURN_IF_ERROR(tables->FindPlaces(notices));
  return tables;
}

}  // namespace muster
