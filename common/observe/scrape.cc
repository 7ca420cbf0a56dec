#include "common/observe/scrape.h"

#include <ranges>

#include <prometheus/text_serializer.h>

#include "common/machine/process.h"

namespace muster {

Scrape::Scrape() { Add("muster_build_info", "Always 1.", {{"version", kVersion}}, 1); }

void Scrape::AddSample(const std::string& name, const char* help, const Labels& labels,
                       double value) {
  using prometheus::MetricType;
  const MetricType type = name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge;
  prometheus::MetricFamily& family = families_.try_emplace(name, name, help, type).first->second;
  family.metric.push_back({.label = labels, .counter = {value}, .gauge = {value}});
}

Page Scrape::ToPage() const {
  const auto families = families_ | std::views::values;
  return {"text/plain; version=0.0.4; charset=utf-8",
          prometheus::TextSerializer().Serialize({families.begin(), families.end()})};
}

}  // namespace muster
