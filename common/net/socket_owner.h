// Who is at the other end of a TCP connection within this machine.
#pragma once

#include <sys/types.h>

#include <optional>

namespace muster {

// Whether that end is open in a process of this user, or of root.
bool IsFromOwnUser(int socket);

// The two ways to ask the kernel, of which sandboxes such as gVisor have only the slower second.
// Unset if it does not say, as for an end that is closed or on another machine.
std::optional<uid_t> PeerUserByNetlink(int socket);
std::optional<uid_t> PeerUserByProc(int socket);

}  // namespace muster
