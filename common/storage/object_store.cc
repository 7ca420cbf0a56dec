#include <algorithm>
#include <cstring>
#include <mutex>
#include <set>

#include <absl/debugging/leak_check.h>
#include <arrow/buffer.h>
#include <arrow/filesystem/filesystem.h>
#include <arrow/io/file.h>
#include <arrow/util/key_value_metadata.h>

#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/storage/arrow_status.h"
#include "common/storage/s3_client.h"
#include "common/storage/scratch_file.h"
#include "common/storage/store.h"
#include "common/storage/tail.h"

namespace muster {
namespace {

// Arrow copies what it uploads in the background, and sets no limit to that.
constexpr size_t kSliceBytes = 8 << 20;
constexpr size_t kMaxBytesInFlight = 64 << 20;
// The sizes of the blocks that are read ahead.
constexpr int64_t kFirstBlockBytes = 256 << 10;
constexpr int64_t kMaxBlockBytes = 16 << 20;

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

// Every read of an object is a request. This serves small reads from a block that it has read
// ahead, and which grows while they go on in order. The base class makes ReadAt of Seek and Read,
// under a lock.
class ObjectReader final : public arrow::io::RandomAccessFile {
 public:
  ObjectReader(std::shared_ptr<arrow::io::RandomAccessFile> object, int64_t size,
               int64_t least_bytes)
      : object_(std::move(object)), size_(size), least_bytes_(least_bytes) {}

  arrow::Status Close() override { return object_->Close(); }
  bool closed() const override { return object_->closed(); }
  arrow::Result<int64_t> GetSize() override { return size_; }
  arrow::Result<int64_t> Tell() const override { return position_; }

  arrow::Status Seek(int64_t position) override {
    if (position < 0) return arrow::Status::Invalid("cannot read before the start");
    position_ = std::min(position, size_);
    return arrow::Status::OK();
  }

  arrow::Result<int64_t> Read(int64_t size, void* out) override {
    size = Available(size);
    for (int64_t done = 0; done < size;) {
      if (position_ < block_start_ || position_ >= block_start_ + block_->size()) {
        ARROW_RETURN_NOT_OK(Refill(size - done));
      }
      const int64_t skipped = position_ - block_start_;
      const int64_t count = std::min(size - done, block_->size() - skipped);
      std::memcpy(static_cast<char*>(out) + done, block_->data() + skipped, count);
      done += count;
      position_ += count;
    }
    return size;
  }

  // A copy, since callers count on a new buffer's alignment.
  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t size) override {
    ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Buffer> bytes,
                          arrow::AllocateBuffer(Available(size)));
    ARROW_RETURN_NOT_OK(Read(size, bytes->mutable_data()));
    return bytes;
  }

 private:
  int64_t Available(int64_t size) const { return std::clamp<int64_t>(size, 0, size_ - position_); }

  arrow::Status Refill(int64_t wanted) {
    const bool goes_on = position_ == block_start_ + block_->size();
    const int64_t size = std::clamp(std::max(wanted, goes_on ? 2 * block_->size() : 0),
                                    least_bytes_, kMaxBlockBytes);
    ARROW_ASSIGN_OR_RAISE(block_, ExplainS3(object_->ReadAt(position_, size)));
    block_start_ = position_;
    if (block_->size() == Available(size)) return arrow::Status::OK();
    return arrow::Status::IOError("shrank while it was read");
  }

  std::shared_ptr<arrow::io::RandomAccessFile> object_;
  int64_t size_;
  int64_t least_bytes_;
  int64_t position_ = 0;
  std::shared_ptr<arrow::Buffer> block_ = arrow::Buffer::FromString("");
  int64_t block_start_ = 0;
};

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

  absl::StatusOr<FileVersion> Version(const std::string& path) override {
    MUSTER_ASSIGN_OR_RETURN(const SizedVersion sized, VersionAndSize(path));
    return sized.version;
  }

  // An object's time is in whole seconds, so only its ETag tells two quick writes apart.
  absl::StatusOr<SizedVersion> VersionAndSize(const std::string& path) override {
    MUSTER_ASSIGN_OR_RETURN(const File object,
                            At(path, FromS3(client_->OpenInputFile(KeyOf(path)))));
    MUSTER_ASSIGN_OR_RETURN(const auto headers, At(path, FromS3(object->ReadMetadata())));
    const std::string time = headers->Get("Last-Modified").ValueOr("");
    FileVersion version{.tag = headers->Get("ETag").ValueOr(time)};
    absl::ParseTime(absl::RFC3339_full, time, &version.modified, nullptr);
    MUSTER_ASSIGN_OR_RETURN(const int64_t size, At(path, FromS3(object->GetSize())));
    return SizedVersion{version, size};
  }

  absl::StatusOr<std::vector<FolderEntry>> ListEntries(const std::string& path) override {
    arrow::fs::FileSelector selector;
    selector.base_dir = KeyOf(path);
    selector.allow_not_found = true;
    MUSTER_ASSIGN_OR_RETURN(const auto found, At(path, FromS3(client_->GetFileInfo(selector))));
    std::vector<FolderEntry> entries;
    entries.reserve(found.size());
    for (const auto& entry : found) entries.push_back({entry.base_name(), FactsOf(entry)});
    return entries;
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& path) override {
    MUSTER_ASSIGN_OR_RETURN(const std::vector<FolderEntry> entries, ListEntries(path));
    std::vector<std::string> names(entries.size());
    std::ranges::transform(entries, names.begin(), &FolderEntry::name);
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
    MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, ExamineFile(*this, path));
    return OpenOfSize(path, facts.size, kFirstBlockBytes);
  }

  absl::StatusOr<File> OpenOfSize(const std::string& path, int64_t size,
                                  int64_t least_bytes) override {
    arrow::fs::FileInfo info(KeyOf(path), arrow::fs::FileType::File);
    info.set_size(size);
    MUSTER_ASSIGN_OR_RETURN(File object, At(path, FromS3(client_->OpenInputFile(info))));
    return std::make_shared<ObjectReader>(std::move(object), size, least_bytes);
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
