#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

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

// What an exported model asks of one input. Shapes leave out the first dimension, the rows.
struct InputNeed {
  // The argument's name in the module's `forward`.
  std::string name;
  InputKind kind = InputKind::kFloating;
  std::vector<Extent> shape;
  // If not 0, the model looks the values up in an embedding with this many entries.
  int64_t entries = 0;
  // If not 0, the values are labels of a cross-entropy over this many classes, or kIgnoredLabel.
  int64_t classes = 0;
  // The values go to a cross-entropy, which passes over this one.
  std::optional<int64_t> ignore_index;
};

// What a language model that computes its own loss does with its labels.
struct LabelUse {
  // It compares a label with the prediction from the token before, as Hugging Face's models do.
  bool shifts = false;
  // A label that does not count, if there is one.
  std::optional<int64_t> ignored;
};

// A row of tokens for an experiment on a model.
struct LabelTrial {
  // One for each input, all of one length. The tokens and the labels are filled in.
  std::vector<std::vector<int64_t>> inputs;
  size_t tokens = 0;
  size_t labels = 0;
  // How many tokens there are to choose from, if that is known.
  int64_t vocabulary = 0;
};

// What an exported model asks of its data.
struct ModelNeeds {
  std::vector<InputNeed> inputs;
  // The shape of one row of the first output. Unused with `loss: model`.
  std::vector<Extent> output;
  // Runs the model to find out.
  std::function<absl::StatusOr<LabelUse>(LabelTrial)> find_label_use;
};

// A label of a cross-entropy that counts neither in the loss nor in its mean.
inline constexpr int64_t kIgnoredLabel = -100;

}  // namespace muster
