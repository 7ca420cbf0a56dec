#include "common/formats/yaml/scalars.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include "common/base/status.h"
#include "common/spec/field_checks.h"

namespace muster {
namespace {

// From here on, a double may stand for more than one integer.
constexpr double kFirstInexact = 0x1p53;

// Drops a plus sign, and underscores between digits.
std::string BareNumber(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (!text.starts_with("+-")) absl::ConsumePrefix(&text, "+");
  std::string bare;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool groups_digits = text[i] == '_' && i > 0 && i + 1 < text.size() &&
                               absl::ascii_isdigit(text[i - 1]) && absl::ascii_isdigit(text[i + 1]);
    if (!groups_digits) bare += text[i];
  }
  return bare;
}

bool AllDigits(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

}  // namespace

absl::Status CommaInNumber(std::string_view text) {
  return Invalid(Quoted(text),
                 " has a comma; write decimals as 0.001, thousands as 1000 and lists as [64, 32]");
}

absl::StatusOr<double> ParseNumber(std::string_view text) {
  if (absl::StrContains(text, ',')) return CommaInNumber(text);
  const std::string bare = BareNumber(text);
  double number = 0;
  const auto [end, error] = std::from_chars(bare.data(), bare.data() + bare.size(), number);
  if (error == std::errc::invalid_argument || end != bare.data() + bare.size()) {
    return Invalid(Quoted(text), " is not a number such as 64, 0.5 or 1e-3");
  }
  if (error != std::errc()) return Invalid(Quoted(text), " is out of range");
  if (!std::isfinite(number)) return Invalid(Quoted(text), " is not a finite number");
  return number;
}

absl::StatusOr<absl::int128> ParseInteger(std::string_view text, absl::int128 least,
                                          absl::int128 most) {
  const std::string bare = BareNumber(text);
  absl::int128 integer = 0;
  bool fits = true;
  if (AllDigits(absl::StripPrefix(bare, "-"))) {
    fits = absl::SimpleAtoi(bare, &integer);
  } else {
    MUSTER_ASSIGN_OR_RETURN(const double number, ParseNumber(text));
    const size_t point = bare.find('.');
    if (point != std::string::npos && bare.size() == point + 4 &&
        AllDigits(bare.substr(point + 1))) {
      return Invalid(Quoted(text), " may be a decimal or thousands; write it without the point");
    }
    if (number != std::trunc(number)) return Invalid(Quoted(text), " is not a whole number");
    fits = number >= static_cast<double>(least) && number <= static_cast<double>(most);
    if (fits && std::abs(number) >= kFirstInexact) {
      return Invalid(Quoted(text), " is too large to be exact in this form; write all its digits");
    }
    if (fits) integer = absl::int128(number);
  }
  if (!fits || integer < least || integer > most) {
    return Invalid(Quoted(text), " is out of range: the field holds ", least, " to ", most);
  }
  return integer;
}

absl::StatusOr<bool> ParseTruth(std::string_view text) {
  const std::string word = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return Invalid(Quoted(text), " is not true or false");
}

}  // namespace muster
