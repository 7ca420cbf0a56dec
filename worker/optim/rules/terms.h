#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace muster {

// The model-sized vectors that a merge rule is written in. A sum runs in this order, so that a
// model that has not moved gives a difference of exactly zero.
enum class Vector : uint8_t {
  // The shared model, z.
  kAnchor,
  // The shared outer momentum.
  kMomentum,
  // What a partition has kept from its previous round.
  kKept,
  // A partition's model after its local steps, x.
  kTrained,
  // The weighted mean of the partitions' differences, Δ.
  kDifference,
};
inline constexpr size_t kVectors = 5;

// A linear combination of the vectors above.
struct Terms {
  static constexpr Terms Of(Vector vector) {
    Terms terms;
    terms[vector] = 1;
    return terms;
  }

  constexpr double& operator[](Vector vector) { return weights[static_cast<size_t>(vector)]; }
  constexpr double operator[](Vector vector) const { return weights[static_cast<size_t>(vector)]; }

  std::array<double, kVectors> weights{};
};

constexpr Terms operator*(double factor, Terms terms) {
  for (double& weight : terms.weights) weight *= factor;
  return terms;
}

constexpr Terms operator+(Terms a, const Terms& b) {
  for (size_t index = 0; index < kVectors; ++index) a.weights[index] += b.weights[index];
  return a;
}

constexpr Terms operator-(const Terms& a, const Terms& b) { return a + -1 * b; }

constexpr Terms Substitute(Terms terms, Vector vector, const Terms& value) {
  const double weight = terms[vector];
  terms[vector] = 0;
  return terms + weight * value;
}

inline constexpr Terms kAnchor = Terms::Of(Vector::kAnchor);
inline constexpr Terms kMomentum = Terms::Of(Vector::kMomentum);
inline constexpr Terms kKept = Terms::Of(Vector::kKept);
inline constexpr Terms kTrained = Terms::Of(Vector::kTrained);
inline constexpr Terms kDifference = Terms::Of(Vector::kDifference);

}  // namespace muster
