#include "common/machine/bundled_files.h"

#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <utility>

namespace muster {

void UseBundledFiles() {
  std::error_code error;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return;
  const std::filesystem::path folder = program.parent_path().parent_path() / "lib/muster/ssl";
  for (const auto& [variable, name] :
       {std::pair{"OPENSSL_CONF", "openssl.cnf"}, {"SSL_CERT_FILE", "cacert.pem"}}) {
    const std::filesystem::path file = folder / name;
    if (std::filesystem::exists(file, error)) setenv(variable, file.c_str(), /*overwrite=*/0);
  }
}

}  // namespace muster
