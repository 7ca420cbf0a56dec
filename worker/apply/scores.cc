#include "worker/apply/scores.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "common/base/text.h"
#include "common/protocol/validation_scores.h"

namespace muster {

std::string ScoresAsJson(const v1::Validation& result) {
  nlohmann::ordered_json json = {{"step", result.step()},
                                 {"loss", nullptr},
                                 {"accuracy", nullptr},
                                 {"examples", result.examples()}};
  for (const NamedScore& score : ScoresOf(result)) json[score.name] = score.value;
  for (const v1::Validation::ClassScore& score : result.per_class()) {
    json["per_class"].push_back({{"name", score.name()},
                                 {"examples", score.examples()},
                                 {"precision", score.precision()},
                                 {"recall", score.recall()},
                                 {"f1", score.f1()}});
  }
  return json.dump() + "\n";
}

std::string ScoresAsText(const v1::Validation& result) {
  std::string text;
  for (const auto& [name, value] : ScoresOf(result)) {
    text += name == "accuracy" || name == "top5"
                ? absl::StrFormat("%-12s%.2f%%\n", name, 100 * value)
                : absl::StrFormat("%-12s%.6g\n", name, value);
  }
  absl::StrAppendFormat(&text, "rows        %d\n", result.examples());
  if (!result.per_class().empty()) text += "\nprecision  recall      f1     labels  class\n";
  for (const v1::Validation::ClassScore& score : result.per_class()) {
    absl::StrAppendFormat(&text, "%9.4f  %6.4f  %6.4f  %9d  %s\n", score.precision(),
                          score.recall(), score.f1(), score.examples(), Printable(score.name()));
  }
  return text;
}

}  // namespace muster
