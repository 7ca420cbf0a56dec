// What an exported model asks of its data. Shapes leave out the first dimension, the rows.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

namespace muster {

// The sizes that one dimension may have.
struct Extent {
  int64_t least = 0;
  int64_t most = std::numeric_limits<int64_t>::max();
  // Dimensions with one symbol have one size. Empty if the size is fixed or tied to no other.
  std::string symbol;

  bool fixed() const { return least == most; }
};

enum class InputKind : uint8_t { kFloating, kInteger, kBoolean };

struct InputNeed {
  // As in the module's `forward`.
  std::string name;
  InputKind kind = InputKind::kFloating;
  std::vector<Extent> shape;
  // If not 0, the model looks the values up in an embedding with this many entries.
  int64_t entries = 0;
  // If not 0, the values are labels of a cross-entropy over this many classes, or kIgnoredLabel.
  int64_t classes = 0;
  // The model moves these labels by one place itself, as Hugging Face's language models do.
  bool shifted_by_model = false;
};

struct ModelNeeds {
  std::vector<InputNeed> inputs;
  // Of the first output. Unused with `loss: model`.
  std::vector<Extent> output;
};

// A label of a cross-entropy that counts neither in the loss nor in its mean.
inline constexpr int64_t kIgnoredLabel = -100;

}  // namespace muster
