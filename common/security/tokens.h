// Bearer tokens and their files. No error quotes a file, since any part of it may be a secret.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

namespace muster {

enum class Role : uint8_t { kReader, kOperator, kWorker };

std::string_view RoleName(Role role);

// Who has a token.
struct Holder {
  Role role;
  // The only name that this worker may use; or empty.
  std::string worker;
  bool operator==(const Holder&) const = default;
};

// A client's file: its token, alone or as its line of the coordinator's file.
absl::StatusOr<std::string> ParseToken(std::string_view text);

// Maps the tokens that a daemon accepts to their holders.
class TokenTable {
 public:
  // Parses lines of the form ROLE:TOKEN.
  static absl::StatusOr<TokenTable> Parse(std::string_view text);

  // Returns false if another holder has this token.
  bool Add(std::string_view token, const Holder& holder);
  // Null for an unknown token.
  const Holder* Find(std::string_view token) const;
  // Whether some token is for this worker alone.
  bool Reserves(std::string_view worker) const { return reserved_.contains(worker); }
  bool empty() const { return holders_.empty(); }

 private:
  // Looking up hashes takes a time that says nothing about the tokens.
  using Hash = std::array<unsigned char, 32>;
  static Hash HashOf(std::string_view token);

  std::map<Hash, Holder> holders_;
  std::set<std::string, std::less<>> reserved_;
};

}  // namespace muster
