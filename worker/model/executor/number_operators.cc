#include "worker/model/executor/number_operators.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include <ATen/core/Tensor.h>

namespace muster {
namespace {

using c10::IValue;
using Operands = std::span<const IValue>;
// Holds any product of two whole numbers.
using Wide = __int128;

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

bool AnyReal(Operands operands) { return std::ranges::any_of(operands, &IValue::isDouble); }

// Python's whole numbers have no limit, so one that wrapped round would be a wrong size.
template <typename Number>
int64_t Narrow(Number whole) {
  constexpr auto kLimit = static_cast<Number>(Wide{1} << 63);
  TORCH_CHECK(whole >= -kLimit && whole < kLimit, "the result is no whole number of 64 bits");
  return static_cast<int64_t>(whole);
}

// Whole numbers give a whole number.
template <auto kFunction>
IValue Arithmetic(Operands operands) {
  if (AnyReal(operands)) return kFunction(Real(operands, 0), Real(operands, 1));
  return Narrow(kFunction(Wide{Whole(operands, 0)}, Wide{Whole(operands, 1)}));
}

template <auto kHolds>
IValue Comparison(Operands operands) {
  if (AnyReal(operands)) return kHolds(Real(operands, 0), Real(operands, 1));
  return kHolds(Whole(operands, 0), Whole(operands, 1));
}

IValue Negative(Operands operands) {
  if (AnyReal(operands)) return -Real(operands, 0);
  return Narrow(-Wide{Whole(operands, 0)});
}

// By squaring, since std::pow rounds whole numbers beyond 2^53.
IValue Power(Operands operands) {
  if (AnyReal(operands) || Whole(operands, 1) < 0) {
    return std::pow(Real(operands, 0), Real(operands, 1));
  }
  int64_t power = 1;
  int64_t base = Whole(operands, 0);
  for (int64_t exponent = Whole(operands, 1); exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) power = Narrow(Wide{power} * base);
    if (exponent > 1) base = Narrow(Wide{base} * base);
  }
  return power;
}

constexpr auto kFloorDivide = []<typename Number>(Number a, Number b) -> Number {
  TORCH_CHECK(b != 0, "division by zero");
  if constexpr (std::is_same_v<Number, Wide>) {
    return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
  } else {
    return std::floor(a / b);
  }
};

template <double (*kRound)(double)>
IValue Rounded(Operands operands) {
  return AnyReal(operands) ? Narrow(kRound(Real(operands, 0))) : Whole(operands, 0);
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
      {"pow", Power},
      {"sym_max", Arithmetic<[](auto a, auto b) { return std::max(a, b); }>},
      {"sym_min", Arithmetic<[](auto a, auto b) { return std::min(a, b); }>},
      {"eq", Comparison<std::equal_to{}>},
      {"ne", Comparison<std::not_equal_to{}>},
      {"lt", Comparison<std::less{}>},
      {"le", Comparison<std::less_equal{}>},
      {"gt", Comparison<std::greater{}>},
      {"ge", Comparison<std::greater_equal{}>},
      {"truediv", [](Operands x) -> IValue { return Real(x, 0) / Real(x, 1); }},
      {"pos", [](Operands x) { return Nth(x, 0); }},
      {"neg", Negative},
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
