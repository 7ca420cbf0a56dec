#pragma once

#include <cstdio>
#include <string>
#include <string_view>

#include <absl/status/status.h>

namespace muster {

// Standard output, or after Open a file or an object that takes its name only once it is whole.
class OutputFile {
 public:
  OutputFile() = default;
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  // A process may call this only once, since it takes over the signals that stop the process.
  absl::Status Open(const std::string& path);
  absl::Status Write(std::string_view bytes);
  absl::Status Finish();

 private:
  absl::Status Upload() const;
  absl::Status Check(bool succeeded) const;

  std::FILE* stream_ = stdout;
  std::string path_ = "standard output";
  std::string partial_;
};

}  // namespace muster
