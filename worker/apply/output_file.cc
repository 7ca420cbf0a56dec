#include "worker/apply/output_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "common/process.h"
#include "common/status.h"

namespace muster {

OutputFile::~OutputFile() {
  if (partial_.empty()) return;
  if (stream_ != nullptr) std::fclose(stream_);
  unlink(partial_.c_str());
}

absl::Status OutputFile::Open(const std::string& path) {
  path_ = path;
  partial_ = path + ".partial-" + NewId().substr(0, 8);
  HandleStopSignals([partial = partial_](int signal) {
    unlink(partial.c_str());
    std::_Exit(kSignalExitBase + signal);
  });
  stream_ = std::fopen(partial_.c_str(), "wbx");
  return Check(stream_ != nullptr);
}

absl::Status OutputFile::Write(std::string_view bytes) {
  return Check(std::fwrite(bytes.data(), 1, bytes.size(), stream_) == bytes.size());
}

absl::Status OutputFile::Finish() {
  MUSTER_RETURN_IF_ERROR(Check(std::fflush(stream_) == 0));
  return Check(partial_.empty() ||
               (fsync(fileno(stream_)) == 0 && std::rename(partial_.c_str(), path_.c_str()) == 0));
}

absl::Status OutputFile::Check(bool succeeded) const {
  if (succeeded) return absl::OkStatus();
  const int error = errno;
  return absl::ErrnoToStatus(error, "cannot write to " + path_);
}

}  // namespace muster
