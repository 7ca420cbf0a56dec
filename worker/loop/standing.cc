#include "worker/loop/standing.h"

#include <cmath>

#include "common/job_length.h"

namespace muster {

void RecordValidation(const v1::JobSpec& spec, double loss, stored::v1::Counters& counters) {
  if (counters.standing().step() != counters.step()) {
    *counters.mutable_earlier_standing() = counters.standing();
  }
  stored::v1::Standing& standing = *counters.mutable_standing() = counters.earlier_standing();
  standing.set_step(counters.step());
  standing.set_misses(standing.misses() + 1);
  if (!std::isfinite(loss)) return;
  if (standing.best_step() == 0 || loss < standing.best_loss()) {
    standing.set_best_step(counters.step());
    standing.set_best_loss(loss);
  }
  if (!standing.has_loss_to_beat() ||
      loss < standing.loss_to_beat() - spec.early_stopping().min_delta()) {
    standing.set_loss_to_beat(loss);
    standing.set_misses(0);
  }
}

bool StopsEarly(const v1::JobSpec& spec, const stored::v1::Counters& counters) {
  return spec.has_early_stopping() &&
         counters.standing().misses() >= spec.early_stopping().patience();
}

bool IsFinished(const v1::JobSpec& spec, const stored::v1::Counters& counters,
                int64_t steps_per_epoch) {
  return counters.step() >= TotalSteps(spec, steps_per_epoch) || StopsEarly(spec, counters);
}

}  // namespace muster
