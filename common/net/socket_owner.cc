#include "common/net/socket_owner.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <string>
#include <vector>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>

namespace muster {
namespace {

// In the network's byte order. An IPv4 address is mapped into IPv6.
struct End {
  std::array<uint32_t, 4> words{};
  uint16_t port = 0;

  bool is_ipv4() const { return words[0] == 0 && words[1] == 0 && words[2] == htonl(UINT16_MAX); }
};

std::optional<End> EndOf(int socket, decltype(getpeername) ask) {
  sockaddr_in6 address{};
  socklen_t size = sizeof(address);
  if (ask(socket, reinterpret_cast<sockaddr*>(&address), &size) != 0) return std::nullopt;
  End end{.port = address.sin6_port};
  if (address.sin6_family == AF_INET6) {
    std::memcpy(end.words.data(), &address.sin6_addr, sizeof(end.words));
    return end;
  }
  sockaddr_in ipv4{};
  std::memcpy(&ipv4, &address, sizeof(ipv4));
  end.words = {0, 0, htonl(UINT16_MAX), ipv4.sin_addr.s_addr};
  return end;
}

// As /proc/net/tcp and /proc/net/tcp6 spell it.
std::string ProcText(const End& end, bool as_ipv4) {
  std::string text;
  for (size_t word = as_ipv4 ? 3 : 0; word < end.words.size(); ++word) {
    absl::StrAppendFormat(&text, "%08X", end.words[word]);
  }
  return absl::StrFormat("%s:%04X", text, ntohs(end.port));
}

}  // namespace

std::optional<uid_t> PeerUserByNetlink(int socket) {
  const std::optional<End> own = EndOf(socket, getsockname);
  const std::optional<End> peer = EndOf(socket, getpeername);
  if (!own || !peer) return std::nullopt;
  const int kernel = ::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
  if (kernel < 0) return std::nullopt;
  const absl::Cleanup close_socket = [&] { close(kernel); };

  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{};
  request.header = {.nlmsg_len = sizeof(request),
                    .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                    .nlmsg_flags = NLM_F_REQUEST};
  request.body.sdiag_family = AF_INET6;
  request.body.sdiag_protocol = IPPROTO_TCP;
  inet_diag_sockid& wanted = request.body.id;
  wanted.idiag_sport = peer->port;
  wanted.idiag_dport = own->port;
  std::memcpy(wanted.idiag_src, peer->words.data(), sizeof(wanted.idiag_src));
  std::memcpy(wanted.idiag_dst, own->words.data(), sizeof(wanted.idiag_dst));
  wanted.idiag_cookie[0] = wanted.idiag_cookie[1] = INET_DIAG_NOCOOKIE;

  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply{};
  if (send(kernel, &request, sizeof(request), 0) < 0 ||
      recv(kernel, &reply, sizeof(reply), MSG_DONTWAIT) != sizeof(reply) ||
      reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    return std::nullopt;
  }
  // A closed end has no inode, and shows as root's. Failing all else, the kernel finds a listener.
  if (reply.body.idiag_inode == 0 || reply.body.id.idiag_dport != own->port) return std::nullopt;
  return reply.body.idiag_uid;
}

std::optional<uid_t> PeerUserByProc(int socket) {
  enum Column : uint8_t { kLocal = 1, kRemote = 2, kUser = 7, kInode = 9 };
  const std::optional<End> own = EndOf(socket, getsockname);
  const std::optional<End> peer = EndOf(socket, getpeername);
  if (!own || !peer) return std::nullopt;
  for (const bool as_ipv4 : {true, false}) {
    if (as_ipv4 && !peer->is_ipv4()) continue;
    const std::string local = ProcText(*peer, as_ipv4);
    const std::string remote = ProcText(*own, as_ipv4);
    std::ifstream table(as_ipv4 ? "/proc/net/tcp" : "/proc/net/tcp6");
    for (std::string line; std::getline(table, line);) {
      const std::vector<std::string_view> cells = absl::StrSplit(line, ' ', absl::SkipEmpty());
      if (uid_t user = 0; cells.size() > kInode && cells[kLocal] == local &&
                          cells[kRemote] == remote && cells[kInode] != "0" &&
                          absl::SimpleAtoi(cells[kUser], &user)) {
        return user;
      }
    }
  }
  return std::nullopt;
}

bool IsFromOwnUser(int socket) {
  std::optional<uid_t> user = PeerUserByNetlink(socket);
  if (!user) user = PeerUserByProc(socket);
  return user && (*user == 0 || *user == geteuid());
}

}  // namespace muster
