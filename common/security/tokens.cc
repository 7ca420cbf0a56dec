#include "common/security/tokens.h"

#include <algorithm>
#include <optional>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <openssl/sha.h>

#include "common/base/names.h"
#include "common/base/status.h"

namespace muster {
namespace {

constexpr size_t kMaxTokenBytes = 4096;

struct Line {
  std::string place;
  // Unset if the line does not start with a role.
  std::optional<Holder> holder;
  std::string_view token;
};

std::optional<Holder> ParseHolder(std::string_view text) {
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(text, absl::MaxSplits('/', 1));
  const std::string_view name = absl::StripAsciiWhitespace(parts.second);
  for (const Role role : {Role::kReader, Role::kOperator, Role::kWorker}) {
    if (absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(parts.first), RoleName(role)) &&
        (!absl::StrContains(text, '/') || (role == Role::kWorker && CheckWorkerName(name).ok()))) {
      return Holder{role, std::string(name)};
    }
  }
  return std::nullopt;
}

// Without empty lines and comments.
std::vector<Line> SplitLines(std::string_view text) {
  std::vector<Line> lines;
  int number = 0;
  for (std::string_view rest : absl::StrSplit(absl::StripPrefix(text, "\xEF\xBB\xBF"), '\n')) {
    ++number;
    rest = absl::StripAsciiWhitespace(rest);
    if (rest.empty() || rest.starts_with('#')) continue;
    Line& line = lines.emplace_back(absl::StrCat("line ", number), std::nullopt, rest);
    const size_t colon = rest.find(':');
    if (colon != std::string_view::npos) line.holder = ParseHolder(rest.substr(0, colon));
    if (line.holder) line.token = absl::StripLeadingAsciiWhitespace(rest.substr(colon + 1));
  }
  return lines;
}

absl::Status CheckToken(const Line& line) {
  const auto allowed = [](char letter) {
    return absl::ascii_isgraph(letter) && letter != '"' && letter != '\'';
  };
  if (!line.token.empty() && line.token.size() <= kMaxTokenBytes &&
      std::ranges::all_of(line.token, allowed)) {
    return absl::OkStatus();
  }
  return Invalid(line.place, ": a token is 1 to ", kMaxTokenBytes,
                 " ASCII characters without spaces or quotes, in a file saved as UTF-8");
}

}  // namespace

std::string_view RoleName(Role role) {
  constexpr std::array kNames = {"reader", "operator", "worker"};
  return kNames.at(static_cast<size_t>(role));
}

absl::StatusOr<std::string> ParseToken(std::string_view text) {
  const std::vector<Line> lines = SplitLines(text);
  if (lines.empty()) return Invalid("holds no token");
  MUSTER_RETURN_IF_ERROR(CheckToken(lines[0]));
  if (lines.size() > 1) return Invalid("has ", lines.size(), " lines, but must hold one token");
  return std::string(lines[0].token);
}

absl::StatusOr<TokenTable> TokenTable::Parse(std::string_view text) {
  TokenTable table;
  for (const Line& line : SplitLines(text)) {
    if (!line.holder) {
      return Invalid(line.place, ": is not ROLE:TOKEN in UTF-8, with the role reader, operator, ",
                     "worker or worker/NAME");
    }
    MUSTER_RETURN_IF_ERROR(CheckToken(line));
    if (!table.Add(line.token, *line.holder)) {
      return Invalid(line.place, ": an earlier line gives this token to another role or worker");
    }
  }
  if (table.empty()) return Invalid("holds no token on a line of its own");
  return table;
}

bool TokenTable::Add(std::string_view token, const Holder& holder) {
  if (!holder.worker.empty()) reserved_.insert(holder.worker);
  return holders_.emplace(HashOf(token), holder).first->second == holder;
}

const Holder* TokenTable::Find(std::string_view token) const {
  const auto found = holders_.find(HashOf(token));
  return found == holders_.end() ? nullptr : &found->second;
}

TokenTable::Hash TokenTable::HashOf(std::string_view token) {
  Hash hash;
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), hash.data());
  return hash;
}

}  // namespace muster
