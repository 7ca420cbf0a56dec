#include "server/output/output_json.h"

#include <cmath>

#include <nlohmann/json.hpp>

#include "common/base/proto_json.h"
#include "common/protocol/validation_scores.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"

namespace muster {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kSummaryVersion = 1;

Json ScoresJson(const v1::Validation& validation) {
  Json scores = {{"loss", nullptr}, {"accuracy", nullptr}, {"examples", validation.examples()}};
  for (const auto& [name, value] : ScoresOf(validation)) scores[name] = value;
  for (const v1::Validation::ClassScore& score : validation.per_class()) {
    scores["per_class"].push_back({{"name", score.name()},
                                   {"examples", score.examples()},
                                   {"precision", score.precision()},
                                   {"recall", score.recall()},
                                   {"f1", score.f1()}});
  }
  return scores;
}

Json ValidationJson(const v1::Validation& validation) {
  Json line = {{"step", validation.step()}, {"epoch", validation.epoch()}};
  line.update(ScoresJson(validation));
  if (validation.has_ema()) line["ema"] = ScoresJson(validation.ema());
  return line;
}

void AddUsage(const v1::Usage& usage, Json& line) {
  line["bytes_sent"] = usage.bytes_sent();
  line["compute_seconds"] = usage.compute_seconds();
  line["communicate_seconds"] = usage.communicate_seconds();
  line["wait_seconds"] = usage.wait_seconds();
}

Json BestJson(const v1::Job& job, const std::optional<BestCheckpoint>& best) {
  if (!best) return {};
  const v1::Validation validation = BestValidationOf(best->standing);
  Json result = {{"step", validation.step()}};
  for (const auto& [name, value] : ScoresOf(validation)) result[name] = value;
  // A checkpoint has only the metric that made it the best.
  if (std::isnan(validation.loss()) && job.best_validation().step() == validation.step()) {
    result["loss"] = job.best_validation().loss();
  }
  result["checkpoint"] = JoinPath(layout::kCheckpoints, best->folder);
  return result;
}

Json PhasesJson(const v1::PhaseSeconds& seconds) {
  return {{"data", seconds.data()},
          {"forward_backward", seconds.forward_backward()},
          {"communication", seconds.communication()},
          {"ordering", seconds.ordering()},
          {"update", seconds.update()}};
}

}  // namespace

StepLog::Line MetricsLine(const protocol::v1::StepMetrics& metrics) {
  Json line = {{"step", metrics.step()},
               {"epoch", metrics.epoch()},
               {"time", metrics.time()},
               {"loss", metrics.loss()},
               {"learning_rate", metrics.learning_rate()},
               {"workers", metrics.workers()}};
  if (metrics.has_gradient_norm()) line["gradient_norm"] = metrics.gradient_norm();
  if (metrics.has_order_sum_norm()) line["order_sum_norm"] = metrics.order_sum_norm();
  if (metrics.tokens_per_second() > 0) line["tokens_per_second"] = metrics.tokens_per_second();
  if (metrics.skipped()) line["skipped"] = true;
  if (metrics.has_usage()) {
    line["round"] = metrics.round();
    AddUsage(metrics.usage(), line);
  }
  for (const int partition : metrics.partitions()) line["partitions"].push_back(partition);
  return {metrics.step(), line.dump()};
}

StepLog::Line ValidationLine(const v1::Validation& validation) {
  return {validation.step(), ValidationJson(validation).dump()};
}

std::string SummaryText(const v1::Job& job, const std::optional<BestCheckpoint>& best) {
  const v1::Progress& progress = job.progress();
  Json summary = {{"format_version", kSummaryVersion},
                  {"job", job.name()},
                  {"job_uid", job.uid()},
                  {"steps", job.step()},
                  {"skipped_steps", progress.skipped_steps()},
                  {"examples", progress.examples()},
                  {"train_seconds", progress.train_seconds()},
                  {"phase_seconds", PhasesJson(progress.phase_seconds())},
                  {"goodput", progress.has_goodput() ? Json(progress.goodput()) : Json()},
                  {"loss", progress.loss()},
                  {"validation", job.has_validation() ? ValidationJson(job.validation()) : Json()},
                  {"best", BestJson(job, best)}};
  if (progress.tokens() > 0) summary["tokens"] = progress.tokens();
  if (progress.has_usage()) {
    summary["rounds"] = progress.rounds();
    AddUsage(progress.usage(), summary);
  }
  for (const v1::Site& site : progress.sites()) {
    summary["sites"].push_back({{"name", site.name()}, {"rounds", site.rounds()}});
  }
  summary["spec"] = Json::parse(ToJson(job.spec()));
  return summary.dump(2) + "\n";
}

}  // namespace muster
