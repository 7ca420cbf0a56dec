#include "worker/apply/output_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/machine/process.h"
#include "common/storage/files.h"

namespace muster {

OutputFile::~OutputFile() {
  if (partial_.empty()) return;
  if (stream_ != nullptr) std::fclose(stream_);
  unlink(partial_.c_str());
}

absl::Status OutputFile::Open(const std::string& path) {
  path_ = path;
  const std::filesystem::path local = IsObjectAddress(path)
                                          ? std::filesystem::temp_directory_path() / "muster"
                                          : std::filesystem::path(path);
  partial_ = local.string() + ".partial-" + NewId().substr(0, 8);
  HandleStopSignals([partial = partial_](int signal) {
    unlink(partial.c_str());
    std::_Exit(kSignalExitBase + signal);
  });
  // Others may be able to look into $TMPDIR.
  if (IsObjectAddress(path)) umask(S_IRWXG | S_IRWXO);
  stream_ = std::fopen(partial_.c_str(), "w+bx");
  return Check(stream_ != nullptr);
}

absl::Status OutputFile::Write(std::string_view bytes) {
  return Check(std::fwrite(bytes.data(), 1, bytes.size(), stream_) == bytes.size());
}

absl::Status OutputFile::Finish() {
  MUSTER_RETURN_IF_ERROR(Check(std::fflush(stream_) == 0));
  if (IsObjectAddress(path_)) return Upload();
  return Check(partial_.empty() ||
               (fsync(fileno(stream_)) == 0 && std::rename(partial_.c_str(), path_.c_str()) == 0));
}

absl::Status OutputFile::Upload() const {
  MUSTER_RETURN_IF_ERROR(Check(std::fseek(stream_, 0, SEEK_SET) == 0));
  return StreamToFile(path_, [&](Append append) -> absl::Status {
    std::vector<char> block(1 << 20);
    while (std::feof(stream_) == 0) {
      const size_t size = std::fread(block.data(), 1, block.size(), stream_);
      MUSTER_RETURN_IF_ERROR(Check(std::ferror(stream_) == 0));
      MUSTER_RETURN_IF_ERROR(append({block.data(), size}));
    }
    return absl::OkStatus();
  });
}

absl::Status OutputFile::Check(bool succeeded) const {
  if (succeeded) return absl::OkStatus();
  const int error = errno;
  return absl::ErrnoToStatus(error, "cannot write to " + path_);
}

}  // namespace muster
