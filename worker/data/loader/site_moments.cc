#include "worker/data/loader/site_moments.h"

#include <cmath>

#include "common/base/status.h"

namespace muster {
namespace {

// Pooling rounds the means, which leaves a constant column a deviation far below this share of its
// mean. Dividing by it would turn the rounding into the input.
constexpr double kLeastDeviation = 1e-12;

}  // namespace

absl::StatusOr<std::vector<Moments>> ChooseMoments(std::span<const Moments> own,
                                                   std::span<const Moments> pooled) {
  std::vector<Moments> chosen;
  chosen.reserve(own.size());
  if (pooled.empty()) {
    for (Moments column : own) {
      // Another site may have values for it.
      if (column.count() == 0) column.Add(0);
      chosen.push_back(column);
    }
    return chosen;
  }
  if (pooled.size() != own.size()) {
    return Invalid("its numeric columns come to ", own.size(), ", but the job's to ", pooled.size(),
                   "; give every site the same columns");
  }
  for (const Moments& column : pooled) {
    const bool is_constant = column.Deviation() < kLeastDeviation * std::abs(column.mean());
    chosen.emplace_back(column.count(), column.blanks(), column.mean(),
                        is_constant ? 0 : column.squares());
  }
  return chosen;
}

}  // namespace muster
