#pragma once

#include <cstdint>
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

  bool Has(TokenRole role) const;
  bool HasLabels() const { return Has(TokenRole::kNextTokens) || Has(TokenRole::kOwnTokens); }
};

// Reads no file. An error continues a sentence: "a.safetensors: is a token stream, but ".
absl::StatusOr<TokenLayout> LayOutTokens(const DataRequest& request);

}  // namespace muster
