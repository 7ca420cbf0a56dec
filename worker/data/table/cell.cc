#include "worker/data/table/cell.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <span>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <utf8proc.h>

namespace muster {
namespace {

using Words = std::span<const std::string_view>;

constexpr std::string_view kMinusSign = "\u2212";
constexpr auto kWideSpaces =
    std::to_array<std::string_view>({"\u00a0", "\u202f", "\u200b", "\ufeff", "\u3000"});
constexpr auto kGroupMarks =
    std::to_array<std::string_view>({",", ".", " ", "'", "_", "\u00a0", "\u202f", "\u2019"});
constexpr auto kMissingMarkers = std::to_array<std::string_view>(
    {"na", "n/a", "#n/a", "#na", "<na>", "nan", "-nan", "null", "\\n"});
constexpr auto kMissingNumbers = std::to_array<std::string_view>({"none", "?", "n.a.", "missing"});
constexpr auto kNumberPrefixes =
    std::to_array<std::string_view>({"-", "+", kMinusSign, "(", "'", "=", "\"", " ", "\u00a0", ".",
                                     "$", "€", "£", "¥", "₹", "USD", "EUR", "GBP", "CHF"});
constexpr auto kOrdinalEndings = std::to_array<std::string_view>({"st", "nd", "rd", "th"});

bool IsAnyOf(std::string_view cell, Words words) {
  return std::ranges::any_of(words, [&](auto word) { return absl::EqualsIgnoreCase(cell, word); });
}

// Returns the prefix that it removed, if any.
std::string_view ConsumeAny(std::string_view& text, Words prefixes) {
  for (const std::string_view prefix : prefixes) {
    if (absl::ConsumePrefix(&text, prefix)) return prefix;
  }
  return {};
}

std::string_view ConsumeDigits(std::string_view& text) {
  const std::string_view digits(text.begin(), std::ranges::find_if_not(text, absl::ascii_isdigit));
  text.remove_prefix(digits.size());
  return digits;
}

// Returns whether the sign was a minus.
bool ConsumeSign(std::string_view& text) {
  if (absl::ConsumePrefix(&text, "+")) return false;
  return absl::ConsumePrefix(&text, "-") || absl::ConsumePrefix(&text, kMinusSign);
}

std::optional<double> ParseMagnitude(std::string_view text) {
  if (text.empty() || text.front() == '-') return std::nullopt;
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (end != text.data() + text.size() || std::isnan(value)) return std::nullopt;
  // Out of range, where SimpleAtod gives infinity or zero.
  if (error != std::errc() && !absl::SimpleAtod(text, &value)) return std::nullopt;
  return value;
}

std::string Mapped(std::string_view word, int options) {
  utf8proc_uint8_t* bytes = nullptr;
  const auto size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(word.data()), std::ssize(word), &bytes,
                   static_cast<utf8proc_option_t>(options | UTF8PROC_COMPOSE));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(bytes, std::free);
  return size < 0 ? std::string(word) : std::string(reinterpret_cast<const char*>(bytes), size);
}

}  // namespace

std::string_view TrimCell(std::string_view cell) {
  while (true) {
    cell = absl::StripAsciiWhitespace(cell);
    if (cell.empty() || (absl::ascii_isascii(cell.front()) && absl::ascii_isascii(cell.back())))
      return cell;
    const size_t size = cell.size();
    for (const std::string_view space : kWideSpaces) {
      cell = absl::StripSuffix(absl::StripPrefix(cell, space), space);
    }
    if (cell.size() == size) return cell;
  }
}

bool IsMissingMarker(std::string_view cell) { return IsAnyOf(cell, kMissingMarkers); }

bool IsMissingNumber(std::string_view cell) {
  return IsMissingMarker(cell) || IsAnyOf(cell, kMissingNumbers);
}

std::optional<bool> ParseBoolean(std::string_view cell) {
  if (absl::EqualsIgnoreCase(cell, "true")) return true;
  if (absl::EqualsIgnoreCase(cell, "false")) return false;
  return std::nullopt;
}

std::optional<double> ParseNumber(std::string_view cell, char decimal) {
  const bool negative = ConsumeSign(cell);
  std::optional<double> magnitude;
  if (decimal == '.') {
    magnitude = ParseMagnitude(cell);
  } else if (!absl::StrContains(cell, '.')) {
    std::string text(cell);
    std::ranges::replace(text, decimal, '.');
    magnitude = ParseMagnitude(text);
  }
  return magnitude && negative ? -*magnitude : magnitude;
}

std::optional<double> ParseGroupedNumber(std::string_view cell, char decimal) {
  if (const auto value = ParseNumber(cell, decimal)) return value;
  std::string text = ConsumeSign(cell) ? "-" : "";
  const std::string_view lead = ConsumeDigits(cell);
  if (lead.empty() || lead.size() > 3 || lead.front() == '0') return std::nullopt;
  text += lead;
  const std::string_view mark = ConsumeAny(cell, kGroupMarks);
  if (mark.empty() || mark.front() == decimal) return std::nullopt;
  do {
    const std::string_view group = ConsumeDigits(cell);
    if (group.size() != 3) return std::nullopt;
    text += group;
  } while (absl::ConsumePrefix(&cell, mark));
  if (!cell.empty() && cell.front() != decimal) return std::nullopt;
  return ParseNumber(text.append(cell), decimal);
}

bool IsNumber(std::string_view cell) {
  return ParseGroupedNumber(cell, '.') || ParseGroupedNumber(cell, ',');
}

bool IsAmbiguousNumber(std::string_view cell) {
  const auto with_point = ParseGroupedNumber(cell, '.');
  const auto with_comma = ParseGroupedNumber(cell, ',');
  return with_point && with_comma && with_point != with_comma;
}

bool ResemblesNumber(std::string_view cell) {
  while (!ConsumeAny(cell, kNumberPrefixes).empty()) {
  }
  if (ConsumeDigits(cell).empty() || IsAnyOf(cell, kOrdinalEndings)) return false;
  // Ranges such as "18-25" and "65+" are names.
  if (absl::ConsumePrefix(&cell, "-")) return !std::ranges::all_of(cell, absl::ascii_isdigit);
  return cell != "+";
}

std::string CategoryName(std::string_view cell) {
  if (const auto truth = ParseBoolean(cell)) return *truth ? "true" : "false";
  const size_t mark = cell.find_first_of(".,");
  if (mark == std::string_view::npos || mark == 0 || !ParseNumber(cell, cell[mark]) ||
      IsAmbiguousNumber(cell)) {
    return std::string(cell);
  }
  // Other zeros stay: as codes, "01" is not "1", nor "1.10" "1.1".
  const bool whole = cell.find_first_not_of('0', mark + 1) == std::string_view::npos;
  return whole ? std::string(cell.substr(0, mark)) : absl::StrReplaceAll(cell, {{",", "."}});
}

std::string ComposedForm(std::string_view word) { return Mapped(word, 0); }

std::string LooseForm(std::string_view word) {
  std::string form =
      Mapped(absl::StripSuffix(word, "."), UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE);
  std::erase(form, ' ');
  return form;
}

}  // namespace muster
