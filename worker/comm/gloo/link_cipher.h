#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include <absl/status/status.h>
#include <openssl/types.h>

namespace muster {

// One end of a stream of records from one worker to another, under AES-128-OCB, which is twice as
// fast as GCM on processors without AVX-512 (8.3 against 4.2 GB/s on Zen 3). A record's nonce is
// its number, so it opens only in its own place. No two streams may share secret and label.
class LinkCipher {
 public:
  using Bytes = std::span<uint8_t>;

  static constexpr int64_t kTagBytes = 16;
  // Far below the 2^48 blocks that RFC 7253 allows one key.
  static constexpr int64_t kBytesPerKey = int64_t{1} << 36;

  LinkCipher(std::string secret, std::string label, int64_t bytes_per_key = kBytesPerKey);

  // `record` is kTagBytes longer than all `pieces` together.
  absl::Status Seal(std::span<const Bytes> pieces, Bytes record);
  // Decrypts all but the tag to `to`, which may be the record itself. After an error, that holds
  // garbage.
  absl::Status Open(Bytes record, uint8_t* to);

 private:
  bool StartRecord(size_t bytes, bool seals);

  std::string secret_;
  std::string label_;
  int64_t bytes_per_key_;
  int64_t bytes_left_for_key_ = 0;
  uint64_t records_ = 0;
  std::unique_ptr<EVP_CIPHER_CTX, void (*)(EVP_CIPHER_CTX*)> context_;
};

}  // namespace muster
