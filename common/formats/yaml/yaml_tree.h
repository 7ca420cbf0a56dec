// YAML or JSON text as a tree that keeps what yaml-cpp's own nodes hide or allow without bound:
// repeated keys, missing values and the size that aliases expand to.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

namespace muster {

inline constexpr int64_t kMaxYamlBytes = 1 << 20;

struct YamlNode {
  // kBlank is a value that was left out; kNull one written as `null` or `~`.
  enum class Kind : uint8_t { kBlank, kNull, kScalar, kList, kMap };

  Kind kind = Kind::kBlank;
  // From 1, or 0 where lines are not counted.
  int line = 0;
  std::string text;
  // Whether a digit and a comma come right before it, as before the "001" of `{rate: 0,001}`.
  bool follows_digit_and_comma = false;
  // A list's items, or a map's keys and values by turns. Aliases share their nodes.
  std::vector<std::shared_ptr<const YamlNode>> children;
};

enum class LineNumbers : uint8_t { kCounted, kOmitted };

// Parses the one document that UTF-8 `text` holds. Empty text gives a blank node.
absl::StatusOr<YamlNode> ParseYaml(std::string_view text, LineNumbers numbers);

// Puts "line N" before an error's message, unless `line` is 0.
absl::Status AtLine(int line, const absl::Status& status);

}  // namespace muster
