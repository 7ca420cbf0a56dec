#include "worker/executor/number_operators.h"

#include <cmath>
#include <functional>
#include <map>

#include <ATen/core/Tensor.h>

namespace muster {
namespace {

using c10::IValue;
using Operands = std::span<const IValue>;

const IValue& Nth(Operands operands, size_t index) {
  TORCH_CHECK(index < operands.size(), "an operand is missing");
  return operands[index];
}

double Real(Operands operands, size_t index) { return Nth(operands, index).toScalar().toDouble(); }
int64_t Whole(Operands operands, size_t index) { return Nth(operands, index).toScalar().toLong(); }

bool Truth(Operands operands, size_t index = 0) {
  const IValue& operand = Nth(operands, index);
  return operand.isTensor() ? operand.toTensor().is_nonzero() : Real(operands, index) != 0;
}

// Whole numbers give a whole number.
template <auto kFunction>
IValue Arithmetic(Operands operands) {
  if (Nth(operands, 0).isDouble() || Nth(operands, 1).isDouble()) {
    return kFunction(Real(operands, 0), Real(operands, 1));
  }
  return kFunction(Whole(operands, 0), Whole(operands, 1));
}

constexpr auto kFloorDivide = []<typename Number>(Number a, Number b) -> Number {
  TORCH_CHECK(b != 0, "division by zero");
  if constexpr (std::is_integral_v<Number>) {
    return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
  } else {
    return std::floor(a / b);
  }
};

template <double (*kRound)(double)>
IValue Rounded(Operands operands) {
  return static_cast<int64_t>(kRound(Real(operands, 0)));
}

IValue Choose(Operands operands) { return Nth(operands, Truth(operands) ? 1 : 2); }
IValue Not(Operands operands) { return !Truth(operands); }

}  // namespace

NumberOperator FindNumberOperator(std::string_view name) {
  static const std::map<std::string_view, NumberOperator> kOperators = {
      {"add", Arithmetic<std::plus{}>},
      {"sub", Arithmetic<std::minus{}>},
      {"mul", Arithmetic<std::multiplies{}>},
      {"floordiv", Arithmetic<kFloorDivide>},
      {"mod", Arithmetic<[](auto a, auto b) { return a - kFloorDivide(a, b) * b; }>},
      {"pow", Arithmetic<[](auto a, auto b) { return static_cast<decltype(a)>(std::pow(a, b)); }>},
      {"sym_max", Arithmetic<[](auto a, auto b) { return std::max(a, b); }>},
      {"sym_min", Arithmetic<[](auto a, auto b) { return std::min(a, b); }>},
      {"eq", Arithmetic<std::equal_to{}>},
      {"ne", Arithmetic<std::not_equal_to{}>},
      {"lt", Arithmetic<std::less{}>},
      {"le", Arithmetic<std::less_equal{}>},
      {"gt", Arithmetic<std::greater{}>},
      {"ge", Arithmetic<std::greater_equal{}>},
      {"truediv", [](Operands x) -> IValue { return Real(x, 0) / Real(x, 1); }},
      {"pos", [](Operands x) { return Nth(x, 0); }},
      {"neg", [](Operands x) -> IValue { return -Nth(x, 0).toScalar(); }},
      {"and_", [](Operands x) -> IValue { return Truth(x, 0) && Truth(x, 1); }},
      {"or_", [](Operands x) -> IValue { return Truth(x, 0) || Truth(x, 1); }},
      {"truth", [](Operands x) -> IValue { return Truth(x); }},
      {"not_", Not},
      {"sym_not", Not},
      {"choose", Choose},
      {"sym_ite", Choose},
      {"sym_float", [](Operands x) -> IValue { return Real(x, 0); }},
      {"_sym_sqrt", [](Operands x) -> IValue { return std::sqrt(Real(x, 0)); }},
      {"sym_int", Rounded<std::trunc>},
      {"trunc", Rounded<std::trunc>},
      {"floor", Rounded<std::floor>},
      {"ceil", Rounded<std::ceil>},
  };
  const auto found = kOperators.find(name);
  return found == kOperators.end() ? nullptr : found->second;
}

}  // namespace muster
