#include "common/security/secret_file.h"

#include <cerrno>
#include <fstream>

#include "common/base/status.h"

namespace muster {

absl::StatusOr<std::string> ReadSecretFile(const std::string& path) {
  constexpr std::streamsize kMaxBytes = 4 << 20;
  std::string text(kMaxBytes + 1, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(text.data(), kMaxBytes + 1);
  if (file.gcount() > kMaxBytes) return Invalid(path, ": is larger than 4 MiB");
  if (!file.eof()) return absl::ErrnoToStatus(errno, path);
  return text.substr(0, file.gcount());
}

}  // namespace muster
