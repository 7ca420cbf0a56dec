// The optimizers' arithmetic, for one float on a GPU or one vector of them on a CPU.
#ifndef MUSTER_UPDATE_FORMS
#define MUSTER_UPDATE_FORMS

#include <cstdint>

namespace muster::kernels {

// Names a formula. The three Adam rules share one, and differ only in their coefficients.
enum class UpdateForm : uint8_t { kPlain, kMomentum, kNesterov, kAdaptive, kSigned, kCount };

// NOLINTBEGIN(modernize-avoid-c-style-cast): it mistakes the template argument for a cast.
template <UpdateForm kForm>
inline constexpr bool kUsesFirstMoment = kForm != UpdateForm::kPlain;
template <UpdateForm kForm>
inline constexpr bool kUsesSecondMoment = kForm == UpdateForm::kAdaptive;
// NOLINTEND(modernize-avoid-c-style-cast)

}  // namespace muster::kernels

#endif

// Highway compiles the formulas once for each instruction set, so a file with kernels includes this
// one again, within its own namespace. That file first includes update_rule.h and defines
//   MUSTER_FORMULA_INLINE    the attributes of a function that its kernels may call
//   Fill<Number>(float)      a Number with that value in every lane
//   Sqrt(Number)             correctly rounded
//   IfThenElse(a < b, c, d)  lane by lane
// It must be compiled without fused multiply-adds, so that every device rounds alike.
#ifdef MUSTER_FORMULA_INLINE

// Moments that `kForm` does not use are left alone.
template <UpdateForm kForm, typename Number>
MUSTER_FORMULA_INLINE void ApplyUpdate(const UpdateCoefficients& c, Number gradient,
                                       Number& parameter, Number& first, Number& second) {
  gradient = Fill<Number>(c.gradient_scale) * gradient + Fill<Number>(c.coupled_decay) * parameter;
  Number direction = gradient;
  if constexpr (kForm == UpdateForm::kAdaptive) {
    first = Fill<Number>(c.first_keep) * first + Fill<Number>(c.first_gain) * gradient;
    second =
        Fill<Number>(c.second_keep) * second + Fill<Number>(c.second_gain) * gradient * gradient;
    direction = first / (Sqrt(second) + Fill<Number>(c.epsilon));
    parameter = Fill<Number>(c.parameter_keep) * parameter;
  } else if constexpr (kForm == UpdateForm::kSigned) {
    const Number mix = Fill<Number>(c.first_keep) * first + Fill<Number>(c.first_gain) * gradient;
    const auto zero = Fill<Number>(0);
    direction =
        IfThenElse(zero < mix, Fill<Number>(1), IfThenElse(mix < zero, Fill<Number>(-1), zero));
    first = Fill<Number>(c.second_keep) * first + Fill<Number>(c.second_gain) * gradient;
    parameter = Fill<Number>(c.parameter_keep) * parameter;
  } else if constexpr (kForm != UpdateForm::kPlain) {
    first = Fill<Number>(c.first_keep) * first + gradient;
    direction = first;
    if constexpr (kForm == UpdateForm::kNesterov) {
      direction = gradient + Fill<Number>(c.first_keep) * first;
    }
  }
  parameter = parameter - Fill<Number>(c.step_size) * direction;
}

// What the proximal term takes off a parameter, from its value before the update.
template <typename Number>
MUSTER_FORMULA_INLINE Number ProximalStep(const UpdateCoefficients& c, Number parameter,
                                          Number anchor) {
  return Fill<Number>(c.anchor_pull) * (parameter - anchor);
}

// Returns the moving average, once it has taken in the updated `parameter`.
template <typename Number>
MUSTER_FORMULA_INLINE Number NextAverage(const UpdateCoefficients& c, Number average,
                                         Number parameter) {
  return average + Fill<Number>(c.average_gain) * (parameter - average);
}

#endif
