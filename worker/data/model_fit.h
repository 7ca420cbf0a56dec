#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"
#include "worker/data/dataset.h"
#include "worker/data/model_needs.h"
#include "worker/data/value_rule.h"

namespace muster {

// A field, and what it may hold.
struct FieldNeed {
  Field field;
  ValueRule rule;
  // Not 0 for the labels of a cross-entropy.
  int64_t classes = 0;
};

// Fits the rows of one split to an exported model, whose symbols get their sizes as it goes: so
// inputs come before labels. A row is reshaped only if it is flat, or differs in dimensions of
// size 1. An error continues a sentence: "x has the shape [5, 3], but ".
class ModelFit {
 public:
  using Shape = std::vector<int64_t>;

  explicit ModelFit(bool is_table) : is_table_(is_table) {}

  absl::StatusOr<FieldNeed> Input(const InputNeed& need, const Shape& row);
  // Fits the labels to the built-in loss of `spec`.
  absl::StatusOr<FieldNeed> Label(const v1::JobSpec& spec, std::span<const Extent> output,
                                  const Shape& row) const;
  // Fits next-token labels to cross_entropy, with the classes in the output's last dimension.
  absl::StatusOr<FieldNeed> NextTokens(const v1::JobSpec& spec, std::span<const Extent> output,
                                       int64_t length) const;

 private:
  // Returns `extents` with the sizes that their symbols have by now.
  std::vector<Extent> Resolved(std::span<const Extent> extents) const;
  absl::StatusOr<FieldNeed> Classes(const v1::JobSpec& spec, const Extent& classes,
                                    Shape shape) const;

  bool is_table_;
  std::map<std::string, int64_t> sizes_;
};

}  // namespace muster
