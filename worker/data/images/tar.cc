#include "worker/data/images/tar.h"

#include <charconv>
#include <numeric>
#include <optional>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"

namespace muster {
namespace {

constexpr int64_t kTarBlock = 512;
constexpr int64_t kMaxExtensionBytes = 1 << 20;

std::string_view TarText(std::string_view field) { return field.substr(0, field.find('\0')); }

std::optional<int64_t> TarNumber(std::string_view field, int base) {
  const std::string_view text = absl::StripAsciiWhitespace(TarText(field));
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  if (error != std::errc() || end != text.data() + text.size() || number < 0) return std::nullopt;
  return number;
}

// The checksum's own field counts as spaces.
bool HasRightChecksum(std::string header) {
  const std::optional<int64_t> stated = TarNumber(std::string_view(header).substr(148, 8), 8);
  header.replace(148, 8, 8, ' ');
  return stated ==
         std::accumulate(header.begin(), header.end(), int64_t{0},
                         [](int64_t sum, char byte) { return sum + static_cast<uint8_t>(byte); });
}

std::string NameInHeader(std::string_view header) {
  const std::string_view name = TarText(header.substr(0, 100));
  const std::string_view prefix = TarText(header.substr(345, 155));
  // GNU's headers have times where ustar's have the prefix.
  if (prefix.empty() || TarText(header.substr(257, 6)) != "ustar") return std::string(name);
  return absl::StrCat(prefix, "/", name);
}

// Each record is "LENGTH KEY=VALUE\n", and the length counts all of that.
std::string PathInPaxRecords(std::string_view records) {
  while (!records.empty()) {
    const size_t space = records.find(' ');
    const auto length = static_cast<size_t>(TarNumber(records.substr(0, space), 10).value_or(0));
    if (space == std::string_view::npos || length < space + 2 || length > records.size()) break;
    std::string_view record = records.substr(space + 1, length - space - 2);
    if (absl::ConsumePrefix(&record, "path=")) return std::string(record);
    records.remove_prefix(length);
  }
  return "";
}

}  // namespace

absl::Status VisitTar(int64_t size, ReadBytes read,
                      absl::FunctionRef<absl::Status(const TarMember&)> visit) {
  std::string long_name;
  bool has_ended = false;
  for (int64_t offset = 0;;) {
    if (size - offset < kTarBlock && has_ended) return absl::OkStatus();
    if (size - offset < kTarBlock) return Invalid("is cut short, or is no tar file");
    MUSTER_ASSIGN_OR_RETURN(const std::string header, read(offset, kTarBlock));
    // Another archive may follow the zeros at the end of one, as `cat` leaves them.
    has_ended = header.find_first_not_of('\0') == std::string::npos;
    if (has_ended) {
      offset += kTarBlock;
      continue;
    }
    const std::optional<int64_t> length = TarNumber(std::string_view(header).substr(124, 12), 8);
    if (!HasRightChecksum(header) || !length) {
      return offset == 0 ? Invalid("is no tar file; if it is compressed, decompress it")
                         : Invalid("has a damaged header at byte ", offset);
    }
    offset += kTarBlock;
    if (*length > size - offset) return Invalid("is cut short");

    const char type = header[156];
    if (type == 'L' || type == 'x') {
      if (*length > kMaxExtensionBytes) return Invalid("has a damaged header at byte ", offset);
      MUSTER_ASSIGN_OR_RETURN(const std::string text, read(offset, *length));
      long_name = type == 'L' ? std::string(TarText(text)) : PathInPaxRecords(text);
    } else if (type != 'K') {
      std::string name = long_name.empty() ? NameInHeader(header) : std::exchange(long_name, "");
      const bool is_link = type == '1' || type == '2';
      if (type == '0' || type == '\0' || type == '7' || is_link) {
        MUSTER_RETURN_IF_ERROR(visit({std::move(name), offset, *length, is_link}));
      }
    }
    offset += (*length + kTarBlock - 1) / kTarBlock * kTarBlock;
  }
}

}  // namespace muster
