#include "common/base/text.h"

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
  for (size_t at = 0; at < result.size(); ++at) {
    // U+0080 to U+009F, on which a terminal may act as on an escape sequence.
    const bool is_c1 = result[at] == '\xC2' && static_cast<unsigned char>(result[at + 1]) < 0xA0;
    if (is_c1 || absl::ascii_iscntrl(result[at])) result.replace(at, is_c1 ? 2 : 1, " ");
  }
  return text.size() > kMaxBytes ? result + "..." : result;
}

}  // namespace muster
