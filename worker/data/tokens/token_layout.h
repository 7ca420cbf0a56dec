#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <absl/status/statusor.h>

#include "worker/data/data_files.h"
#include "worker/data/value_rule.h"

namespace muster {

enum class TokenRole : uint8_t {
  kTokens,
  kAttentionMask,
  kPositions,
  kZeros,
  kNextTokens,
  // Labels that the model shifts itself.
  kOwnTokens,
};

// How a row of tokens becomes a model's fields.
struct TokenLayout {
  int64_t length = 0;
  // One for each field.
  std::vector<TokenRole> roles;
  std::vector<Field> fields;
  // For every token: that of the embedding or of the classes, whichever is stricter.
  ValueRule rule;
  // Unset if the loss counts every label, so that no row can be padded or masked.
  std::optional<int64_t> ignored_label = kIgnoredLabel;

  bool Has(TokenRole role) const;
  // How many tokens of a file a full row reads.
  int64_t Span() const { return length + (Has(TokenRole::kNextTokens) ? 1 : 0); }
  bool HasLabels() const { return Has(TokenRole::kNextTokens) || Has(TokenRole::kOwnTokens); }
};

// Reads no file. An error continues a sentence: "a.safetensors: is a token stream, but ".
absl::StatusOr<TokenLayout> LayOutTokens(const DataRequest& request);

}  // namespace muster
