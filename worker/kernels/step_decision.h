// The decision on a step, which a GPU makes without its host. nvcc includes this file.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define MUSTER_ON_ANY_DEVICE __host__ __device__
#else
#define MUSTER_ON_ANY_DEVICE
#endif

namespace muster::kernels {

// The first floats of a trailer. Floats count exactly up to the largest batch_size.
enum TrailerSlot : uint8_t { kCount, kStop, kSave, kLoss, kNonFinite, kTrailerSlots };

// Says whether a step is applied, and with what scale. It is all zeros before the first step.
struct StepDecision {
  // The step changes nothing. If it was queued, it is left to the host.
  bool held = false;
  // Every later step is held, until the host clears this.
  bool halts = false;
  // Some device did not complete a sum, so the numbers are garbage.
  bool broken = false;
  bool stop = false;
  bool save = false;
  // The factor on the summed gradient: it makes a mean of it, and clips that.
  double scale = 0;
  // The mean over `count` rows or labels.
  double loss = 0;
  double loss_sum = 0;
  double count = 0;
  // The norm of the mean gradient, before clipping.
  double norm = 0;
};

// As in torch.nn.utils.clip_grad_norm_.
MUSTER_ON_ANY_DEVICE inline double ClipFactor(double norm, double clip_norm) {
  constexpr double kEpsilon = 1e-6;
  return std::fmin(1.0, clip_norm / (norm + kEpsilon));
}

// `trailer` and `squares`, the squared norm, are those of the sum over all devices. A `clip_norm`
// of 0 does not clip.
template <typename Number>
MUSTER_ON_ANY_DEVICE StepDecision Decide(const StepDecision& previous, bool broken,
                                         const Number* trailer, double squares, double clip_norm) {
  const double count = trailer[kCount];
  StepDecision decision{.broken = broken,
                        .stop = trailer[kStop] > 0,
                        .save = trailer[kSave] > 0,
                        .scale = 1 / count,
                        .loss = trailer[kLoss] / count,
                        .loss_sum = trailer[kLoss],
                        .count = count,
                        .norm = std::sqrt(squares) * (1 / count)};
  if (clip_norm > 0) decision.scale *= ClipFactor(decision.norm, clip_norm);
  const bool ordinary = trailer[kNonFinite] == 0 && count > 0 && std::isfinite(decision.norm);
  decision.held = previous.halts || broken || !ordinary;
  decision.halts = decision.held || decision.stop || decision.save;
  return decision;
}

}  // namespace muster::kernels
