#include "common/protocol/validation_scores.h"

#include <cmath>

#include "common/spec/metrics_spec.h"

namespace muster {

std::vector<NamedScore> ScoresOf(const v1::Validation& validation) {
  std::vector<NamedScore> scores = {{"loss", validation.loss()}};
  const auto add = [&](const char* name, bool measured, double value) {
    if (measured) scores.push_back({name, value});
  };
  add("accuracy", validation.has_accuracy(), validation.accuracy());
  add("top5", validation.has_top5(), validation.top5());
  add("f1", validation.has_f1(), validation.f1());
  add("auc", validation.has_auc(), validation.auc());
  add("mae", validation.has_mae(), validation.mae());
  add("rmse", validation.has_rmse(), validation.rmse());
  add("perplexity", validation.has_perplexity(), validation.perplexity());
  return scores;
}

bool IsReward(v1::Metric metric) {
  return metric == v1::ACCURACY || metric == v1::TOP5 || metric == v1::F1 || metric == v1::AUC;
}

v1::Validation BestValidationOf(const stored::v1::Standing& standing) {
  v1::Validation best;
  best.set_step(standing.best_step());
  best.set_loss(NAN);
  const auto* field = v1::Validation::descriptor()->FindFieldByName(MetricName(standing.metric()));
  if (field != nullptr && !field->is_repeated()) {
    const double value = IsReward(standing.metric()) ? -standing.best_loss() : standing.best_loss();
    v1::Validation::GetReflection()->SetDouble(&best, field, value);
  }
  return best;
}

}  // namespace muster
