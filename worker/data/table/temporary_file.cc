#include "worker/data/table/temporary_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <utility>

#include <arrow/buffer.h>
#include <arrow/io/file.h>

#include "common/base/status.h"
#include "common/storage/arrow_status.h"

namespace muster {
namespace {

constexpr std::string_view kMakeSpace = "; free some space there, or set TMPDIR to a larger disk";

std::string DescriptorPath(int descriptor) { return absl::StrCat("/proc/self/fd/", descriptor); }

}  // namespace

absl::StatusOr<std::string> TemporaryRoot() {
  std::error_code error;
  std::string folder = std::filesystem::temp_directory_path(error);
  if (error) return Refused("$TMPDIR: ", error.message(), "; a table of this size needs it");
  return folder;
}

absl::Status CheckTemporarySpace(int64_t bytes) {
  MUSTER_ASSIGN_OR_RETURN(const std::string folder, TemporaryRoot());
  std::error_code error;
  const uintmax_t free = std::filesystem::space(folder, error).available;
  if (error || std::cmp_less_equal(bytes, free)) return absl::OkStatus();
  return Refused("the table needs at least ", (bytes >> 20) + 1, " MiB, past the limit of ",
                 free >> 20, " MiB that are free in ", folder, " ($TMPDIR)", kMakeSpace);
}

absl::StatusOr<TemporaryFile> TemporaryFile::CreateUnnamed() {
  MUSTER_ASSIGN_OR_RETURN(const std::string folder, TemporaryRoot());
  std::string name = folder + "/muster-table-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor >= 0) unlink(name.c_str());
  return Adopt(descriptor, folder);
}

absl::StatusOr<TemporaryFile> TemporaryFile::Create(const std::string& path) {
  unlink(path.c_str());
  return Adopt(open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR), path);
}

absl::StatusOr<TemporaryFile> TemporaryFile::Adopt(int descriptor, const std::string& place) {
  if (descriptor < 0) {
    const std::string reason = std::generic_category().message(errno);
    return Refused(place, " ($TMPDIR): cannot hold the table: ", reason,
                   "; set TMPDIR to a disk that can");
  }
  MUSTER_ASSIGN_OR_RETURN(auto writer, FromArrow(arrow::io::FileOutputStream::Open(descriptor)));
  MUSTER_ASSIGN_OR_RETURN(TemporaryFile file, Open(DescriptorPath(descriptor)));
  file.place_ = place;
  file.writer_ = std::move(writer);
  return file;
}

absl::StatusOr<TemporaryFile> TemporaryFile::Open(const std::string& path) {
  TemporaryFile file;
  file.place_ = path;
  MUSTER_ASSIGN_OR_RETURN(file.reader_, FromArrow(arrow::io::ReadableFile::Open(path)));
  MUSTER_ASSIGN_OR_RETURN(file.size_, FromArrow(file.reader_->GetSize()));
  return file;
}

absl::Status TemporaryFile::Append(std::string_view bytes) {
  const absl::Status status = FromArrow(writer_->Write(bytes.data(), std::ssize(bytes)));
  if (!status.ok()) {
    return Refused(place_, " ($TMPDIR): cannot hold the table: ", status.message(), kMakeSpace);
  }
  size_ += std::ssize(bytes);
  return absl::OkStatus();
}

absl::Status TemporaryFile::ReadAt(int64_t offset, int64_t size, void* bytes) const {
  const absl::StatusOr<int64_t> read = FromArrow(reader_->ReadAt(offset, size, bytes));
  if (read.ok() && *read == size) return absl::OkStatus();
  return Refused(place_, " ($TMPDIR): the copy of the table cannot be read: ",
                 read.ok() ? "it was cut short" : read.status().message());
}

void TemporaryFile::WillNeed(int64_t offset, int64_t size) const {
  // A failure costs only time.
  std::ignore = reader_->WillNeed({{offset, size}});
}

absl::StatusOr<std::shared_ptr<arrow::Buffer>> TemporaryFile::Map() const {
  MUSTER_ASSIGN_OR_RETURN(
      const auto map,
      At(place_, FromArrow(arrow::io::MemoryMappedFile::Open(
                     DescriptorPath(reader_->file_descriptor()), arrow::io::FileMode::READ))));
  return At(place_, FromArrow(map->ReadAt(0, size_)));
}

}  // namespace muster
