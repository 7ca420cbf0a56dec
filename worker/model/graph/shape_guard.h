#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

namespace muster {

// Checks one condition on the inputs' sizes under which torch.export traced a graph.
class ShapeGuard {
 public:
  // One for each input, with the rows.
  using Shapes = std::span<const std::vector<int64_t>>;

  // `code` is a Python expression such as `(L['x'].size()[1] % 4) == 0`.
  static absl::StatusOr<ShapeGuard> Parse(std::string_view code,
                                          std::span<const std::string> input_names);

  // The error names the condition and the shapes that break it.
  absl::Status Check(Shapes shapes) const;

 private:
  class Parser;

  // One step of a stack machine: a number, an input's size or stride, or a function's call.
  struct Step {
    std::string_view function;
    double number = 0;
    int input = -1;
    size_t dimension = 0;
  };

  double Evaluate(Shapes shapes) const;

  std::string code_;
  std::vector<std::string> input_names_;
  std::vector<Step> steps_;
};

}  // namespace muster
