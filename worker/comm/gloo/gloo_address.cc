// The layout is that of Rank::bytes() in gloo/transport/tcp/context.cc: the host's name and the
// address, each after its size, and then the number with which each peer must introduce itself.
#include "worker/comm/gloo/gloo_address.h"

#include <sys/socket.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

#include <netinet/in.h>

namespace muster {
namespace {

// What follows the family in a socket's address, without the padding.
constexpr size_t kIpv4Bytes = offsetof(sockaddr_in, sin_zero) - sizeof(sa_family_t);
constexpr size_t kIpv6Bytes = sizeof(sockaddr_in6) - sizeof(sa_family_t);
// A listener's address ends with a sequence number that is not set.
constexpr int64_t kNoSequenceNumber = -1;
constexpr uint64_t kAddressBytes = sizeof(sockaddr_storage) + sizeof(kNoSequenceNumber);

template <typename Number>
std::string BytesOfNumber(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

// All that follows the socket's address. A new listener numbers its peers from 0.
std::string RecordTail(int workers) {
  std::string tail = BytesOfNumber(kNoSequenceNumber);
  for (int64_t peer = 0; peer < workers; ++peer) tail += BytesOfNumber(peer);
  return tail;
}

}  // namespace

std::string ShortenGlooRecord(std::string_view record, int workers) {
  const std::string tail = RecordTail(workers);
  const size_t after_name = sizeof(kAddressBytes) + sizeof(sockaddr_storage) + tail.size();
  if (record.size() < sizeof(uint64_t) + after_name) return std::string(record);
  const uint64_t name_bytes = record.size() - sizeof(uint64_t) - after_name;
  std::string_view address = record.substr(record.size() - after_name);
  if (!record.starts_with(BytesOfNumber(name_bytes)) ||
      !address.starts_with(BytesOfNumber(kAddressBytes)) || !address.ends_with(tail)) {
    return std::string(record);
  }
  address.remove_prefix(sizeof(kAddressBytes));
  sa_family_t family = AF_UNSPEC;
  std::memcpy(&family, address.data(), sizeof(family));
  if (family != AF_INET && family != AF_INET6) return std::string(record);
  return std::string(address.substr(sizeof(family), family == AF_INET ? kIpv4Bytes : kIpv6Bytes));
}

std::string RestoreGlooRecord(std::string_view shortened, int workers) {
  if (shortened.size() != kIpv4Bytes && shortened.size() != kIpv6Bytes) {
    return std::string(shortened);
  }
  std::string address =
      BytesOfNumber<sa_family_t>(shortened.size() == kIpv4Bytes ? AF_INET : AF_INET6);
  address += shortened;
  address.resize(sizeof(sockaddr_storage));
  return BytesOfNumber(uint64_t{0}) + BytesOfNumber(kAddressBytes) + address + RecordTail(workers);
}

}  // namespace muster
