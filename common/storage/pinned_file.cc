#include "common/storage/pinned_file.h"

#include <utility>

#include <arrow/io/interfaces.h>

#include "common/base/status.h"
#include "common/storage/arrow_status.h"
#include "common/storage/files.h"
#include "common/storage/store.h"

namespace muster {

absl::StatusOr<std::shared_ptr<const PinnedFile>> PinnedFile::Pin(const std::string& path) {
  const absl::StatusOr<SizedVersion> version = SizedVersionOf(path);
  // Opening it says more plainly what is wrong with a path.
  if (!version.ok()) MUSTER_RETURN_IF_ERROR(OpenFile(path).status());
  MUSTER_RETURN_IF_ERROR(version.status());
  return std::make_shared<const PinnedFile>(path, version->version.tag, version->size);
}

PinnedFile::PinnedFile(std::string path, std::string tag, int64_t size)
    : path_(std::move(path)), tag_(std::move(tag)), size_(size) {}

absl::StatusOr<Store::File> PinnedFile::Open(int64_t least_bytes) const {
  return OpenFileOfSize(path_, size_, least_bytes);
}

absl::StatusOr<std::string> PinnedFile::Read(int64_t offset, int64_t size) const {
  std::string bytes(size, '\0');
  const auto read = [&]() -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(const Store::File file, Open(/*least_bytes=*/0));
    MUSTER_ASSIGN_OR_RETURN(const int64_t count,
                            At(path_, FromArrow(file->ReadAt(offset, size, bytes.data()))));
    return count == size ? absl::OkStatus() : Refused(path_, ": shrank while it was read");
  };
  const absl::Status status = read();
  // A change explains any error in reading.
  MUSTER_RETURN_IF_ERROR(CheckVersion());
  if (!status.ok()) return absl::UnavailableError(status.message());
  return bytes;
}

absl::Status PinnedFile::CheckVersion() const {
  const absl::StatusOr<FileVersion> now = VersionOf(path_);
  if (now.ok()) {
    return now->tag == tag_ ? absl::OkStatus()
                            : Refused(path_, ": was changed while the job read it");
  }
  const absl::StatusOr<FileFacts> facts = Examine(path_);
  if (facts.ok() && !facts->exists()) return Refused(path_, ": was removed while the job read it");
  return absl::UnavailableError(now.status().message());
}

}  // namespace muster
