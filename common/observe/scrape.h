#pragma once

#include <map>
#include <string>
#include <vector>

#include <prometheus/metric_family.h>

#include "common/net/http/routes.h"

namespace muster {

// The answer to one request for /metrics. It has muster_build_info from the start.
class Scrape {
 public:
  using Labels = std::vector<prometheus::ClientMetric::Label>;

  Scrape();

  // Adds a sample. It is a counter's if the name ends in "_total", and otherwise a gauge's.
  template <typename Number>
  void Add(const std::string& name, const char* help, const Labels& labels, Number value) {
    AddSample(name, help, labels, static_cast<double>(value));
  }

  Page ToPage() const;

 private:
  void AddSample(const std::string& name, const char* help, const Labels& labels, double value);

  std::map<std::string, prometheus::MetricFamily> families_;
};

}  // namespace muster
