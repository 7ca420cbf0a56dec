#include "common/protocol/time_split.h"

#include <numeric>
#include <utility>

namespace muster {
namespace {

using Span = TimeSplit::Span;

constexpr double kWindowSeconds = 5;

Span SpanOf(const stored::v1::Counters& counters) {
  const v1::PhaseSeconds& time = counters.phase_seconds();
  return {
      counters.step(),
      {time.data(), time.forward_backward(), time.communication(), time.ordering(), time.update()}};
}

Span Combine(Span a, int sign, const Span& b) {
  a.steps += sign * b.steps;
  for (size_t phase = 0; phase < a.seconds.size(); ++phase)
    a.seconds[phase] += sign * b.seconds[phase];
  return a;
}

}  // namespace

double Span::Seconds() const { return std::reduce(seconds.begin(), seconds.end()); }

double Span::WorkSeconds() const {
  const auto& [data, forward_backward, communication, ordering, update] = seconds;
  return data + forward_backward + update;
}

void TimeSplit::Observe(const protocol::v1::Report& report) {
  if (std::exchange(generation_, report.generation()) != report.generation()) {
    last_counters_.reset();
    counters_are_own_ = false;
    older_ = newer_ = total_;
  }
  if (!report.has_counters()) return;
  const Span counters = SpanOf(report.counters());
  const std::optional<Span> last = std::exchange(last_counters_, counters);
  if (!last || last->steps == counters.steps || !std::exchange(counters_are_own_, true)) return;
  total_ = Combine(total_, +1, Combine(counters, -1, *last));
  if (total_.Seconds() - newer_.Seconds() >= kWindowSeconds) older_ = std::exchange(newer_, total_);
}

Span TimeSplit::recent() const { return Combine(total_, -1, older_); }

}  // namespace muster
