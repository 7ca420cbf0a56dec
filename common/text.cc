#include "common/text.h"

#include <absl/strings/ascii.h>
#include <utf8_validity.h>

namespace muster {

std::string Printable(std::string_view text) {
  constexpr size_t kMaxBytes = 1500;
  std::string result(text.substr(0, kMaxBytes));
  for (size_t at = 0; at < result.size();) {
    at += utf8_range::SpanStructurallyValid(std::string_view(result).substr(at));
    if (at < result.size()) result[at] = '?';
  }
  for (char& letter : result) {
    if (absl::ascii_iscntrl(letter)) letter = ' ';
  }
  return text.size() > kMaxBytes ? result + "..." : result;
}

}  // namespace muster
