#include "server/cli/format.h"

#include <algorithm>
#include <map>
#include <ranges>

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/time/time.h>

#include "common/base/proto_time.h"
#include "common/base/text.h"
#include "common/protocol/validation_scores.h"

namespace muster {
namespace {

using Rows = std::vector<std::vector<std::string>>;

constexpr int kEventsInStatus = 20;
constexpr int kClassesInStatus = 20;

std::string Rate(double value) {
  if (value >= 1e6) return absl::StrFormat("%.2fM", value / 1e6);
  if (value >= 1e3) return absl::StrFormat("%.1fk", value / 1e3);
  return value >= 10 ? absl::StrFormat("%.0f", value) : absl::StrFormat("%.2g", value);
}

std::string Steps(const v1::Job& job) {
  const int64_t total = job.progress().total_steps();
  return total > 0 ? absl::StrCat(job.step(), "/", total) : absl::StrCat(job.step());
}

std::string RoundsText(const v1::Progress& progress) {
  const v1::Usage& usage = progress.usage();
  return absl::StrFormat(
      "%d, the latest of %d steps; %.1f MB sent; %.1f s computing, %.1f s communicating, %.1f s "
      "waiting",
      progress.rounds(), progress.period_steps(), static_cast<double>(usage.bytes_sent()) / 1e6,
      usage.compute_seconds(), usage.communicate_seconds(), usage.wait_seconds());
}

std::string TimeText(const v1::PhaseSeconds& time) {
  const std::vector<std::pair<const char*, double>> phases = {
      {"data", time.data()},
      {"forward and backward", time.forward_backward()},
      {"communication and waiting", time.communication()},
      {"ordering", time.ordering()},
      {"update", time.update()}};
  double total = 0;
  for (const double seconds : phases | std::views::values) total += seconds;
  std::vector<std::string> parts;
  for (const auto& [name, seconds] : phases) {
    if (seconds > 0) parts.push_back(absl::StrFormat("%s %.0f%%", name, 100 * seconds / total));
  }
  return absl::StrJoin(parts, ", ");
}

void AddValidationRows(const v1::Job& job, Rows& rows) {
  const v1::Validation& latest = job.validation();
  if (job.has_validation()) rows.push_back({"validation", ValidationText(latest)});
  for (const auto& score : latest.per_class() | std::views::take(kClassesInStatus)) {
    rows.push_back(
        {"per_class",
         absl::StrFormat("%s: precision %.4g, recall %.4g, f1 %.4g, %d examples", score.name(),
                         score.precision(), score.recall(), score.f1(), score.examples())});
  }
  if (const int more = latest.per_class_size() - kClassesInStatus; more > 0)
    rows.push_back({"per_class", absl::StrCat("and ", more, " more, which --json shows")});
  if (latest.has_ema()) rows.push_back({"ema", ScoresText(latest.ema())});
  if (job.has_best_validation()) {
    const v1::Validation& best = job.best_validation();
    rows.push_back({"best", absl::StrCat(ScoresText(best), " (step ", best.step(), ")")});
  }
}

}  // namespace

std::string ProgressText(const v1::Job& job) {
  const v1::Progress& progress = job.progress();
  std::string text = "step " + Steps(job);
  if (job.step() == 0) return text;
  absl::StrAppendFormat(&text, "  loss %.4g", progress.loss());
  if (progress.examples_per_second() <= 0) return text;
  absl::StrAppend(&text, "  ", Rate(progress.examples_per_second()), " examples/s");
  if (progress.tokens_per_second() > 0) {
    absl::StrAppend(&text, "  ", Rate(progress.tokens_per_second()), " tokens/s");
  }
  const auto steps_left = static_cast<double>(progress.total_steps() - job.step());
  if (job.state() == v1::Job::RUNNING && steps_left > 0) {
    const double examples_left =
        steps_left * static_cast<double>(progress.examples()) / static_cast<double>(job.step());
    const absl::Duration left = absl::Seconds(examples_left / progress.examples_per_second());
    absl::StrAppend(&text, "  ", absl::FormatDuration(absl::Ceil(left, absl::Seconds(1))), " left");
  }
  return text;
}

std::string ScoresText(const v1::Validation& validation) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : ScoresOf(validation)) {
    parts.push_back(name == "accuracy" || name == "top5"
                        ? absl::StrFormat("%s %.2f%%", name, 100 * value)
                        : absl::StrFormat("%s %.4g", name, value));
  }
  return absl::StrJoin(parts, ", ");
}

std::string ValidationText(const v1::Validation& validation) {
  return absl::StrCat(ScoresText(validation), " (epoch ", validation.epoch(), ")");
}

std::string EventText(const v1::Event& event) {
  return absl::StrCat("step ", event.step(), ": ", Printable(event.message()));
}

std::string StatusText(const v1::Job& job) {
  Rows rows = {{"job", job.name()}, {"state", v1::Job::State_Name(job.state())}};
  if (!job.message().empty()) rows.push_back({"message", job.message()});
  rows.push_back({"progress", ProgressText(job)});
  if (job.progress().rounds() > 0) rows.push_back({"rounds", RoundsText(job.progress())});
  if (const std::string time = TimeText(job.progress().phase_seconds()); !time.empty())
    rows.push_back({"time", time});
  if (job.progress().has_goodput())
    rows.push_back({"goodput", absl::StrFormat("%.1f%%", 100 * job.progress().goodput())});
  if (!job.advice().empty()) rows.push_back({"advice", job.advice()});
  AddValidationRows(job, rows);
  if (job.spec().priority() != 0) rows.push_back({"priority", absl::StrCat(job.spec().priority())});
  if (!job.workers().empty()) rows.push_back({"workers", absl::StrJoin(job.workers(), ", ")});
  if (job.has_checkpoint()) rows.push_back({"checkpoint", job.checkpoint().path()});
  rows.push_back({"output", job.spec().output()});
  std::string text = Table(rows);
  if (!job.events().empty()) text += "\n";
  for (int index = std::max(job.events_size() - kEventsInStatus, 0); index < job.events_size();
       ++index) {
    const v1::Event& event = job.events(index);
    const absl::Time time = absl::FromUnixSeconds(event.time().seconds());
    absl::StrAppend(&text, absl::FormatTime("%F %T", time, absl::LocalTimeZone()), "  ",
                    EventText(event), "\n");
  }
  return text;
}

std::string LogText(const v1::Job& job, const v1::GetJobLogResponse& log) {
  std::multimap<absl::Time, std::string> lines;
  for (const v1::LogEntry& entry : log.entries()) {
    lines.emplace(
        FromProto(entry.time()),
        absl::StrFormat("%-7s %s, step %d: %s", Printable(entry.level()), Printable(entry.worker()),
                        entry.step(), Printable(entry.message())));
  }
  for (const v1::Event& event : job.events())
    lines.emplace(FromProto(event.time()), "EVENT   " + EventText(event));
  std::string text;
  for (const auto& [time, line] : lines) {
    absl::StrAppend(&text, absl::FormatTime("%F %H:%M:%E3S", time, absl::LocalTimeZone()), "  ",
                    line, "\n");
  }
  return text;
}

std::string Table(const Rows& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      absl::StrAppendFormat(&line, "%-*s  ", widths[column], Printable(row[column]));
    }
    absl::StrAppend(&text, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return text;
}

std::string JobTable(const std::vector<v1::Job>& jobs) {
  Rows rows = {{"NAME", "STATE", "STEP", "LOSS", "WORKERS", "MESSAGE"}};
  for (const v1::Job& job : jobs) {
    rows.push_back({job.name(), v1::Job::State_Name(job.state()), Steps(job),
                    job.step() > 0 ? absl::StrFormat("%.4g", job.progress().loss()) : "-",
                    absl::StrCat(job.workers_size()), job.message()});
  }
  return Table(rows);
}

std::string WorkerTable(const std::vector<v1::Worker>& workers) {
  Rows rows = {{"NAME", "STATE", "DEVICES", "JOB", "ADDRESS"}};
  for (const v1::Worker& worker : workers) {
    rows.push_back({worker.name(), v1::Worker::State_Name(worker.state()),
                    absl::StrJoin(worker.devices(), ","), worker.job().empty() ? "-" : worker.job(),
                    worker.address()});
  }
  return Table(rows);
}

std::string ShellWord(const std::string& text) {
  const auto plain = [](char letter) {
    return absl::ascii_isalnum(letter) ||
           std::string_view("-_./=:,+").find(letter) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, plain)) return text;
  return "'" + absl::StrReplaceAll(text, {{"'", R"('\'')"}}) + "'";
}

}  // namespace muster
