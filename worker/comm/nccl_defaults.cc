#include "worker/comm/nccl_defaults.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <memory>

namespace muster {
namespace {

// Empty if `host` is not the numeric address of an interface.
std::string InterfaceWith(const std::string& host) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return "";
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr) continue;
    const socklen_t size =
        entry->ifa_addr->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    std::array<char, NI_MAXHOST> text{};
    if (getnameinfo(entry->ifa_addr, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) ==
            0 &&
        host == text.data()) {
      return entry->ifa_name;
    }
  }
  return "";
}

// NCCL takes all before a line's first "=" as the name, spaces included.
bool Sets(const std::string& config_file, const std::string& name) {
  std::ifstream file(config_file);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(name + "=")) return true;
  }
  return false;
}

}  // namespace

std::vector<std::string> NcclConfigFiles() {
  std::vector<std::string> files = {"/etc/nccl.conf"};
  if (const char* named = std::getenv("NCCL_CONF_FILE"); named != nullptr && *named != '\0') {
    files.emplace_back(named);
  } else if (const passwd* user = getpwuid(getuid())) {
    files.push_back(std::string(user->pw_dir) + "/.nccl.conf");
  }
  return files;
}

void SetNcclDefaults(const std::string& host, const std::vector<std::string>& config_files) {
  const auto set_default = [&](const std::string& name, const std::string& value) {
    if (std::ranges::none_of(config_files, [&](const auto& file) { return Sets(file, name); })) {
      setenv(name.c_str(), value.c_str(), /*replace=*/0);
    }
  };
  // Otherwise NCCL connects to peers, and allocates memory for that, in the middle of a step.
  set_default("NCCL_RUNTIME_CONNECT", "0");
  // Otherwise it listens on an outside interface even if all workers are on loopback.
  if (const std::string name = InterfaceWith(host); !name.empty()) {
    set_default("NCCL_SOCKET_IFNAME", "=" + name);
  }
}

}  // namespace muster
