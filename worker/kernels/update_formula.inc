// The optimizers' arithmetic, for one float on a GPU or one vector of them on a CPU.
//
// Highway compiles this once for each instruction set, so it has no include guard and takes the
// namespace of the file that includes it. That file first includes update_rule.h and defines
//   MUSTER_FORMULA_INLINE   the attributes of a function that its kernels may call
//   Fill<Number>(float)     a Number with that value in every lane
//   Sqrt(Number)            correctly rounded
// It must be compiled without fused multiply-adds, so that every device rounds alike.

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
