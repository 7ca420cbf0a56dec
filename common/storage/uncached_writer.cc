#include "common/storage/uncached_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include <arrow/io/file.h>

#include "common/base/status.h"
#include "common/storage/arrow_status.h"

namespace muster {

UncachedWriter::UncachedWriter(std::shared_ptr<arrow::io::FileOutputStream> file)
    : file_(std::move(file)) {}

absl::Status UncachedWriter::Write(std::string_view bytes) {
  while (!bytes.empty()) {
    const size_t taken = bytes.copy(block_->bytes + filled_, kBlockBytes - filled_);
    bytes.remove_prefix(taken);
    filled_ += taken;
    if (filled_ == kBlockBytes) MUSTER_RETURN_IF_ERROR(Flush());
  }
  return absl::OkStatus();
}

absl::Status UncachedWriter::Close() {
  MUSTER_RETURN_IF_ERROR(Flush());
  return FromArrow(file_->Close());
}

absl::Status UncachedWriter::Flush() {
  std::string_view left(block_->bytes, std::exchange(filled_, 0));
  const int descriptor = file_->file_descriptor();
  if (left.size() == kBlockBytes && fcntl(descriptor, F_SETFL, O_DIRECT) == 0) {
    left.remove_prefix(std::max<ssize_t>(write(descriptor, left.data(), left.size()), 0));
    fcntl(descriptor, F_SETFL, 0);
  }
  // An ordinary write takes what the direct one did not, or reports why that cannot be written.
  return left.empty() ? absl::OkStatus() : FromArrow(file_->Write(left.data(), std::ssize(left)));
}

}  // namespace muster
