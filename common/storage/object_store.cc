#include "common/storage/object_store.h"

#include <mutex>
#include <set>

#include <absl/debugging/leak_check.h>
#include <arrow/filesystem/filesystem.h>
#include <arrow/io/file.h>
#include <arrow/util/key_value_metadata.h>

#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/storage/arrow_status.h"
#include "common/storage/object_reader.h"
#include "common/storage/s3_client.h"
#include "common/storage/scratch_file.h"
#include "common/storage/tail.h"

namespace muster {
namespace {

// Arrow copies what it uploads in the background, and sets no limit to that.
constexpr size_t kSliceBytes = 8 << 20;
constexpr size_t kMaxBytesInFlight = 64 << 20;

std::string KeyOf(const std::string& path) { return path.substr(kObjectScheme.size()); }

template <typename Outcome>
auto FromS3(Outcome&& outcome) {
  return FromArrow(ExplainS3(std::forward<Outcome>(outcome)));
}

absl::Status Upload(arrow::io::OutputStream& stream, Store::Produce produce) {
  size_t in_flight = 0;
  MUSTER_RETURN_IF_ERROR(produce([&](std::string_view bytes) -> absl::Status {
    for (size_t start = 0; start < bytes.size(); start += kSliceBytes) {
      const std::string_view slice = bytes.substr(start, kSliceBytes);
      MUSTER_RETURN_IF_ERROR(FromS3(stream.Write(slice)));
      in_flight += slice.size();
      if (in_flight < kMaxBytesInFlight) continue;
      in_flight = 0;
      MUSTER_RETURN_IF_ERROR(FromS3(stream.Flush()));
    }
    return absl::OkStatus();
  }));
  return FromS3(stream.Close());
}

// A stream's destructor closes it, which would publish the part that it has got.
void Abandon(std::shared_ptr<arrow::io::OutputStream> stream) {
  std::ignore = stream->Flush();
  if (!stream->Abort().ok()) absl::IgnoreLeak(new auto(std::move(stream)));
}

// The Store for s3:// addresses.
class ObjectStore final : public Store {
 public:
  explicit ObjectStore(std::shared_ptr<arrow::fs::FileSystem> client)
      : client_(std::move(client)) {}

  absl::StatusOr<FileFacts> Examine(const std::string& path) override {
    MUSTER_ASSIGN_OR_RETURN(const auto info, At(path, FromS3(client_->GetFileInfo(KeyOf(path)))));
    const FileFacts facts = FactsOf(info);
    if (!facts.exists()) MUSTER_RETURN_IF_ERROR(At(path, RequireBucket(path)));
    return facts;
  }

  // An object's time is in whole seconds, so only its ETag tells two quick writes apart.
  absl::StatusOr<FileVersion> Version(const std::string& path) override {
    MUSTER_ASSIGN_OR_RETURN(const File object,
                            At(path, FromS3(client_->OpenInputFile(KeyOf(path)))));
    MUSTER_ASSIGN_OR_RETURN(const auto headers, At(path, FromS3(object->ReadMetadata())));
    const std::string time = headers->Get("Last-Modified").ValueOr("");
    FileVersion version{.tag = headers->Get("ETag").ValueOr(time)};
    absl::ParseTime(absl::RFC3339_full, time, &version.modified, nullptr);
    return version;
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& path) override {
    arrow::fs::FileSelector selector;
    selector.base_dir = KeyOf(path);
    selector.allow_not_found = true;
    MUSTER_ASSIGN_OR_RETURN(const auto entries, At(path, FromS3(client_->GetFileInfo(selector))));
    std::vector<std::string> names;
    names.reserve(entries.size());
    for (const auto& entry : entries) names.push_back(entry.base_name());
    return names;
  }

  // Some servers drop the markers of empty folders, so nothing may depend on one.
  absl::Status CreateFolders(const std::string& /*path*/) override { return absl::OkStatus(); }

  absl::Status Remove(const std::string& path) override {
    MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(path));
    if (!facts.exists()) return absl::OkStatus();
    if (facts.size >= kLeastBytesWithTail) MUSTER_RETURN_IF_ERROR(Remove(TailOf(path)));
    return At(path, FromS3(facts.is_folder() ? client_->DeleteDir(KeyOf(path))
                                             : client_->DeleteFile(KeyOf(path))));
  }

  // The server's own copy ends at 5 GiB, and may be silent for longer than a request may.
  absl::Status Move(const std::string& from, const std::string& to) override {
    MUSTER_ASSIGN_OR_RETURN(const File file, Open(from));
    MUSTER_ASSIGN_OR_RETURN(const int64_t size, FromArrow(file->GetSize()));
    MUSTER_RETURN_IF_ERROR(Write(to, [&](Sink sink) { return CopyBytes(*file, size, sink); }));
    return Remove(from);
  }

  absl::StatusOr<File> Open(const std::string& path) override {
    MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(path));
    MUSTER_RETURN_IF_ERROR(RequireFile(path, facts));
    arrow::fs::FileInfo info(KeyOf(path), arrow::fs::FileType::File);
    info.set_size(facts.size);
    MUSTER_ASSIGN_OR_RETURN(File object, At(path, FromS3(client_->OpenInputFile(info))));
    return ReadAhead(std::move(object), facts.size);
  }

  absl::StatusOr<File> Map(const std::string& path) override {
    MUSTER_ASSIGN_OR_RETURN(const File object, Open(path));
    MUSTER_ASSIGN_OR_RETURN(const int64_t size, At(path, FromArrow(object->GetSize())));
    return At(path, MapScratchFile([&](Sink sink) { return CopyBytes(*object, size, sink); }));
  }

  absl::Status Write(const std::string& path, Produce produce) override {
    MUSTER_ASSIGN_OR_RETURN(auto stream, At(path, FromS3(client_->OpenOutputStream(KeyOf(path)))));
    const absl::Status status = Upload(*stream, produce);
    if (!status.ok()) Abandon(std::move(stream));
    return At(path, status);
  }

  absl::Status Append(const std::string& path, std::string_view content) override {
    return AppendWithTail(*this, path, content);
  }

  absl::Status Settle(const std::string& path) override { return FoldTail(*this, path); }

  absl::Status Truncate(const std::string& path, int64_t size) override {
    MUSTER_RETURN_IF_ERROR(Settle(path));
    MUSTER_ASSIGN_OR_RETURN(const File file, Open(path));
    return Write(path, [&](Sink sink) { return CopyBytes(*file, size, sink); });
  }

 private:
  // The answer for a key does not tell a missing bucket from a missing object.
  absl::Status RequireBucket(const std::string& path) {
    const std::string key = KeyOf(path);
    const std::string bucket = key.substr(0, key.find('/'));
    if (const std::scoped_lock lock(mutex_); buckets_.contains(bucket)) return absl::OkStatus();
    // A policy may allow a prefix, and yet not this question.
    const auto info = client_->GetFileInfo(bucket);
    if (info.ok() && !info->IsDirectory()) {
      return Refused("the bucket ", bucket, " does not exist; create it, or mend the address");
    }
    const std::scoped_lock lock(mutex_);
    buckets_.insert(bucket);
    return absl::OkStatus();
  }

  std::shared_ptr<arrow::fs::FileSystem> client_;
  std::mutex mutex_;
  std::set<std::string> buckets_;
};

absl::StatusOr<Store*> MakeObjectStore() {
  MUSTER_ASSIGN_OR_RETURN(auto client, MakeS3Client());
  return new ObjectStore(std::move(client));
}

}  // namespace

absl::StatusOr<Store*> Objects() {
  static const auto* const store = new auto(MakeObjectStore());
  return *store;
}

}  // namespace muster
