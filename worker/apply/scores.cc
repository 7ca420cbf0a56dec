#include "worker/apply/scores.h"

#include <vector>

#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "common/base/text.h"

namespace muster {
namespace {

struct NamedScore {
  const char* name;
  double value;
  bool is_percentage = false;
};

std::vector<NamedScore> ScoresIn(const v1::Validation& result) {
  std::vector<NamedScore> scores = {{"loss", result.loss()}};
  if (result.has_accuracy()) scores.push_back({"accuracy", result.accuracy(), true});
  if (result.has_top5()) scores.push_back({"top5", result.top5(), true});
  if (result.has_f1()) scores.push_back({"f1", result.f1()});
  if (result.has_auc()) scores.push_back({"auc", result.auc()});
  if (result.has_mae()) scores.push_back({"mae", result.mae()});
  if (result.has_rmse()) scores.push_back({"rmse", result.rmse()});
  if (result.has_perplexity()) scores.push_back({"perplexity", result.perplexity()});
  return scores;
}

}  // namespace

std::string ScoresAsJson(const v1::Validation& result) {
  nlohmann::ordered_json json = {{"step", result.step()},
                                 {"loss", nullptr},
                                 {"accuracy", nullptr},
                                 {"examples", result.examples()}};
  for (const NamedScore& score : ScoresIn(result)) json[score.name] = score.value;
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
  for (const auto& [name, value, is_percentage] : ScoresIn(result)) {
    text += is_percentage ? absl::StrFormat("%-12s%.2f%%\n", name, 100 * value)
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
