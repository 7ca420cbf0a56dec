#include "server/cli/compare.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <nlohmann/json.hpp>

#include "common/base/proto_json.h"
#include "common/protocol/validation_scores.h"
#include "common/spec/field_checks.h"
#include "common/spec/metrics_spec.h"
#include "server/cli/format.h"

namespace muster {
namespace {

using Json = nlohmann::ordered_json;
// By dotted path.
using Settings = std::map<std::string, Json>;

void Flatten(const Json& value, const std::string& path, Settings& settings) {
  if (!value.is_object() || value.empty()) {
    settings[path] = value;
    return;
  }
  for (const auto& [key, inner] : value.items()) Flatten(inner, FieldPath(path, key), settings);
}

// For each job, its values of the settings that are not the same in all. One that it lacks is null.
std::vector<Settings> DifferingSettings(const std::vector<v1::Job>& jobs) {
  std::vector<Settings> all(jobs.size());
  std::set<std::string> paths;
  for (size_t index = 0; index < jobs.size(); ++index) {
    Flatten(Json::parse(ToJson(jobs[index].spec())), "", all[index]);
    for (const std::string& path : all[index] | std::views::keys) paths.insert(path);
  }
  for (const std::string& path : paths) {
    for (Settings& settings : all) settings.try_emplace(path);
    const auto as_first = [&](const Settings& settings) {
      return settings.at(path) == all.front().at(path);
    };
    // These say nothing of how a job trains.
    const bool is_label = path == "name" || path == "output" || path == "overwrite";
    if (!is_label && !std::ranges::all_of(all, as_first)) continue;
    for (Settings& settings : all) settings.erase(path);
  }
  return all;
}

// Of the best validation, by name. Those of the averaged weights start with "ema.".
std::vector<NamedScore> BestScores(const v1::Job& job) {
  if (!job.has_best_validation()) return {};
  std::vector<NamedScore> scores = ScoresOf(job.best_validation());
  if (!job.best_validation().has_ema()) return scores;
  for (const auto& [name, value] : ScoresOf(job.best_validation().ema()))
    scores.push_back({"ema." + name, value});
  return scores;
}

std::optional<double> BestScore(const v1::Job& job, const std::string& name) {
  for (const NamedScore& score : BestScores(job)) {
    if (score.name == name && !std::isnan(score.value)) return score.value;
  }
  return std::nullopt;
}

void SortBestFirst(std::vector<v1::Job>& jobs) {
  const auto metric_of = [](const v1::Job& job) { return job.spec().early_stopping().metric(); };
  const bool agree =
      std::ranges::count(jobs, metric_of(jobs.front()), metric_of) == std::ssize(jobs);
  const v1::Metric metric = agree ? metric_of(jobs.front()) : v1::LOSS;
  std::ranges::stable_sort(jobs, {}, [&](const v1::Job& job) {
    const std::optional<double> score = BestScore(job, MetricName(metric));
    return !score ? HUGE_VAL : IsReward(metric) ? -*score : *score;
  });
}

std::string SettingText(const Json& value) {
  if (value.is_null()) return "-";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

}  // namespace

std::string ComparisonTable(std::vector<v1::Job> jobs) {
  SortBestFirst(jobs);
  const std::vector<Settings> settings = DifferingSettings(jobs);
  std::vector<std::string> scores = {"loss"};
  for (const v1::Job& job : jobs) {
    for (const NamedScore& score : BestScores(job)) {
      if (std::ranges::count(scores, score.name) == 0) scores.push_back(score.name);
    }
  }
  std::vector<std::vector<std::string>> rows = {
      {"NAME", "STATE", "STEP", "TRAIN_LOSS", "BEST_STEP"}};
  for (const std::string& name : scores) rows[0].push_back(absl::AsciiStrToUpper(name));
  for (const std::string& path : settings.front() | std::views::keys) rows[0].push_back(path);
  for (size_t index = 0; const v1::Job& job : jobs) {
    std::vector<std::string> row = {
        job.name(), v1::Job::State_Name(job.state()), absl::StrCat(job.step()),
        job.step() > 0 ? absl::StrFormat("%.4g", job.progress().loss()) : "-",
        job.has_best_validation() ? absl::StrCat(job.best_validation().step()) : "-"};
    for (const std::string& name : scores) {
      const std::optional<double> score = BestScore(job, name);
      row.push_back(score ? absl::StrFormat("%.4g", *score) : "-");
    }
    for (const Json& value : settings[index++] | std::views::values)
      row.push_back(SettingText(value));
    rows.push_back(std::move(row));
  }
  return Table(rows);
}

std::string ComparisonJson(std::vector<v1::Job> jobs) {
  SortBestFirst(jobs);
  const std::vector<Settings> settings = DifferingSettings(jobs);
  Json entries = Json::array();
  for (size_t index = 0; const v1::Job& job : jobs) {
    entries.push_back(
        {{"name", job.name()},
         {"state", v1::Job::State_Name(job.state())},
         {"step", job.step()},
         {"best_validation",
          job.has_best_validation() ? Json::parse(ToJson(job.best_validation())) : Json()},
         {"settings", settings[index++]}});
  }
  return Json{{"jobs", entries}}.dump(1) + "\n";
}

}  // namespace muster
