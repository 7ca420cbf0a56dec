#include "server/core/best_validation.h"

#include "common/protocol/validation_scores.h"

namespace muster {
namespace {

constexpr size_t kMaxEarlierBests = 32;
constexpr size_t kMaxUnjudged = 10'000;

}  // namespace

void BestValidation::OnValidation(const v1::Validation& validation) {
  if (validation.step() == journal_->job().best_validation().step()) return Set(validation);
  unjudged_[validation.step()] = validation;
  if (unjudged_.size() > kMaxUnjudged) unjudged_.erase(unjudged_.begin());
}

void BestValidation::OnStanding(const stored::v1::Standing& standing) {
  // A worker may report a step before it has validated it, while another has done so.
  const int64_t known = journal_->job().best_validation().step();
  if (standing.step() < known && known <= journal_->job().step()) return;
  const int64_t step = standing.best_step();
  if (step != known) {
    if (step == 0) {
      journal_->Change().mutable_job()->clear_best_validation();
    } else if (unjudged_.contains(step)) {
      Set(unjudged_.at(step));
    } else {
      // It is unknown if an earlier run made it, or its note is still to come.
      Set(bests_.contains(step) ? bests_.at(step) : BestValidationOf(standing));
    }
  }
  unjudged_.erase(unjudged_.begin(), unjudged_.upper_bound(standing.step()));
}

void BestValidation::Set(const v1::Validation& best) {
  // Every worker reports each validation.
  if (best.SerializeAsString() == journal_->job().best_validation().SerializeAsString()) return;
  *journal_->Change().mutable_job()->mutable_best_validation() = best;
  bests_[best.step()] = best;
  if (bests_.size() > kMaxEarlierBests) bests_.erase(bests_.begin());
}

}  // namespace muster
