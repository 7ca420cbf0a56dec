#include "worker/collective/nccl_defaults.h"

#include <ifaddrs.h>
#include <netdb.h>

#include <array>
#include <cstdlib>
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

}  // namespace

void SetNcclDefaults(const std::string& host) {
  // Otherwise NCCL connects to peers inside the first calls, which an abort cannot interrupt.
  setenv("NCCL_RUNTIME_CONNECT", "0", /*replace=*/0);
  // Otherwise it listens on an outside interface even if all workers are on loopback.
  if (const std::string name = InterfaceWith(host); !name.empty()) {
    setenv("NCCL_SOCKET_IFNAME", ("=" + name).c_str(), /*replace=*/0);
  }
}

}  // namespace muster
