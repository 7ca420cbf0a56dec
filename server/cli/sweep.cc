#include "server/cli/sweep.h"

#include <set>

#include <absl/strings/ascii.h>

#include "common/base/status.h"
#include "common/spec/field_checks.h"

namespace muster {
namespace {

std::vector<std::string> SplitValues(std::string_view text) {
  std::vector<std::string> values(1);
  int depth = 0;
  char quote = 0;
  bool escaped = false;
  for (const char letter : text) {
    if (quote != 0) {
      if (letter == quote && !escaped) quote = 0;
      escaped = quote == '"' && letter == '\\' && !escaped;
    } else if (letter == ',' && depth == 0) {
      values.emplace_back();
      continue;
    } else if (letter == '[' || letter == '{') {
      ++depth;
    } else if ((letter == ']' || letter == '}') && depth > 0) {
      --depth;
    } else if (letter == '"' || letter == '\'') {
      // Within a word, as in it's, a quote is only a letter.
      if (values.back().empty() || !absl::ascii_isalnum(values.back().back())) quote = letter;
    }
    values.back() += letter;
  }
  for (std::string& value : values) absl::StripAsciiWhitespace(&value);
  return values;
}

}  // namespace

absl::StatusOr<std::vector<std::vector<std::string>>> ExpandSweeps(
    std::span<const std::string> sweeps) {
  std::vector<std::vector<std::string>> combinations(1);
  std::set<std::string_view> keys;
  for (const std::string_view sweep : sweeps) {
    const size_t equals = sweep.find('=');
    if (equals == std::string_view::npos) {
      return Invalid(Quoted(sweep), " is not KEY=V1,V2, such as optimizer.learning_rate=0.01,0.1");
    }
    const std::string_view key = absl::StripAsciiWhitespace(sweep.substr(0, equals));
    if (key == "name" || key == "output")
      return Invalid(key, ": cannot be swept, since each job gets its own");
    if (!keys.insert(key).second) return Invalid(key, ": is swept twice; list its values once");
    const std::vector<std::string> values = SplitValues(sweep.substr(equals + 1));
    if (combinations.size() * values.size() > kMaxSweepJobs)
      return Invalid("would make more than ", kMaxSweepJobs, " jobs, which is the limit");
    std::vector<std::vector<std::string>> longer;
    for (const std::vector<std::string>& combination : combinations) {
      for (const std::string& value : values)
        longer.emplace_back(combination).push_back(absl::StrCat(key, "=", value));
    }
    combinations = std::move(longer);
  }
  return combinations;
}

}  // namespace muster
