#include "worker/model/graph/shape_guard.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <numeric>
#include <optional>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "common/base/status.h"

namespace muster {
namespace {

constexpr int kMaxDepth = 200;
constexpr size_t kMaxShown = 200;
constexpr double kUndefined = std::numeric_limits<double>::quiet_NaN();

// A function of one operand gets it twice.
struct Function {
  int operands;
  double (*apply)(double a, double b);
};

template <typename Operator>
constexpr Function Binary() {
  return {2, [](double a, double b) -> double { return Operator()(a, b); }};
}

const std::map<std::string_view, Function>& Functions() {
  static const std::map<std::string_view, Function> kFunctions = {
      {"or", Binary<std::logical_or<>>()},
      {"and", Binary<std::logical_and<>>()},
      {"==", Binary<std::equal_to<>>()},
      {"!=", Binary<std::not_equal_to<>>()},
      {"<=", Binary<std::less_equal<>>()},
      {">=", Binary<std::greater_equal<>>()},
      {"<", Binary<std::less<>>()},
      {">", Binary<std::greater<>>()},
      {"+", Binary<std::plus<>>()},
      {"-", Binary<std::minus<>>()},
      {"*", Binary<std::multiplies<>>()},
      {"/", Binary<std::divides<>>()},
      {"//", {2, [](double a, double b) { return std::floor(a / b); }}},
      {"%", {2, [](double a, double b) { return a - (b * std::floor(a / b)); }}},
      {"**", {2, [](double a, double b) { return std::pow(a, b); }}},
      {"max", {2, [](double a, double b) { return std::max(a, b); }}},
      {"min", {2, [](double a, double b) { return std::min(a, b); }}},
      {"not", {1, [](double a, double) -> double { return a == 0; }}},
      {"neg", {1, [](double a, double) { return -a; }}},
      {"abs", {1, [](double a, double) { return std::abs(a); }}},
      {"floor", {1, [](double a, double) { return std::floor(a); }}},
      {"ceil", {1, [](double a, double) { return std::ceil(a); }}},
      {"trunc", {1, [](double a, double) { return std::trunc(a); }}},
      {"int", {1, [](double a, double) { return std::trunc(a); }}},
      {"round", {1, [](double a, double) { return std::nearbyint(a); }}},
      {"sqrt", {1, [](double a, double) { return std::sqrt(a); }}},
      {"log2", {1, [](double a, double) { return std::log2(a); }}},
      {"float", {1, [](double a, double) { return a; }}}};
  return kFunctions;
}

// Python's operators, from the loosest binding on. Of two with one start, the longer comes first.
constexpr auto kLevels =
    std::to_array<std::string_view>({"or", "and", "not", "== != <= >= < >", "+ -", "* // / %"});

}  // namespace

// Turns a guard's Python expression into the steps of its stack machine.
class ShapeGuard::Parser {
 public:
  Parser(std::string_view code, ShapeGuard* guard) : rest_(code), guard_(guard) {}

  bool Parse() { return Level(0) && absl::StripAsciiWhitespace(rest_).empty(); }

 private:
  bool Take(std::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  bool Call(std::string_view name) {
    const auto found = Functions().find(name);
    if (found != Functions().end()) guard_->steps_.push_back({.function = found->first});
    return found != Functions().end();
  }

  bool Nested(bool (Parser::*parse)(size_t), size_t level) {
    const bool parsed = ++depth_ <= kMaxDepth && (this->*parse)(level);
    --depth_;
    return parsed;
  }

  std::string_view TakeOperator(size_t level) {
    for (const std::string_view symbol : absl::StrSplit(kLevels[level], ' ')) {
      if (Take(symbol)) return symbol;
    }
    return {};
  }

  bool Level(size_t level) {
    if (level == kLevels.size()) {
      if (Take("-")) return Nested(&Parser::Level, level) && Call("neg");
      return Operand() && (!Take("**") || (Nested(&Parser::Level, level) && Call("**")));
    }
    if (kLevels[level] == "not") {
      return Take("not") ? Nested(&Parser::Level, level) && Call("not") : Level(level + 1);
    }
    if (!Level(level + 1)) return false;
    for (std::string_view symbol = TakeOperator(level); !symbol.empty();
         symbol = TakeOperator(level)) {
      if (!Level(level + 1) || !Call(symbol)) return false;
      // Python reads `a < b < c` in another way, and PyTorch never writes it.
      if (kLevels[level].starts_with("==")) break;
    }
    return true;
  }

  template <typename Number>
  std::optional<Number> TakeNumber() {
    Number number{};
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (error != std::errc()) return std::nullopt;
    rest_.remove_prefix(end - rest_.data());
    return number;
  }

  bool Constant(std::optional<double> number) {
    if (number) guard_->steps_.push_back({.number = *number});
    return number.has_value();
  }

  bool Operand() {
    if (Take("(")) return Nested(&Parser::Level, 0) && Take(")");
    if (Take("True")) return Constant(1);
    if (Take("False")) return Constant(0);
    if (rest_.starts_with("L[")) return Take("L") && Input();
    if (!rest_.empty() && absl::ascii_isdigit(rest_.front())) return Constant(TakeNumber<double>());
    std::string_view name = rest_.substr(0, rest_.find('('));
    rest_.remove_prefix(name.size());
    for (const std::string_view prefix : {"math.", "torch._sym_", "torch.sym_"}) {
      absl::ConsumePrefix(&name, prefix);
    }
    const auto function = Functions().find(name);
    if (function == Functions().end() || !Take("(") || !Nested(&Parser::Level, 0)) return false;
    if (function->second.operands == 1) return Call(name) && Take(")");
    while (Take(",")) {
      if (!Nested(&Parser::Level, 0) || !Call(name)) return false;
    }
    return Take(")");
  }

  // The graph's name for `L['batch']['x']` is batch_x.
  bool Input() {
    std::vector<std::string_view> path;
    while (Take("[")) {
      std::string_view key = rest_.substr(0, rest_.find(']'));
      rest_.remove_prefix(key.size());
      if (!Take("]")) return false;
      path.push_back(absl::StripSuffix(absl::StripPrefix(key, "'"), "'"));
    }
    const std::string wanted = absl::StrJoin(path, "_");
    const std::vector<std::string>& names = guard_->input_names_;
    const auto name = std::ranges::find_if(
        names, [&](const std::string& own) { return absl::EqualsIgnoreCase(own, wanted); });
    if (name == names.end()) return false;
    if (Take(".storage_offset()")) return Constant(0);
    const bool is_stride = Take(".stride()[");
    if (!is_stride && !Take(".size()[")) return false;
    const std::optional<size_t> dimension = TakeNumber<size_t>();
    if (!dimension) return false;
    guard_->steps_.push_back({.function = is_stride ? "stride" : "size",
                              .input = static_cast<int>(name - names.begin()),
                              .dimension = *dimension});
    return Take("]");
  }

  std::string_view rest_;
  ShapeGuard* guard_;
  int depth_ = 0;
};

absl::StatusOr<ShapeGuard> ShapeGuard::Parse(std::string_view code,
                                             std::span<const std::string> input_names) {
  ShapeGuard guard;
  guard.code_ = code.substr(0, kMaxShown);
  guard.input_names_.assign(input_names.begin(), input_names.end());
  if (Parser(code, &guard).Parse()) return guard;
  return Invalid("holds only under a condition that Muster cannot check, ", guard.code_,
                 "; export it at the sizes of the data, with only the rows dynamic");
}

double ShapeGuard::Evaluate(Shapes shapes) const {
  std::vector<double> stack;
  for (const Step& step : steps_) {
    if (step.function.empty()) {
      stack.push_back(step.number);
    } else if (step.input >= 0) {
      const std::span shape(shapes[step.input]);
      if (step.dimension >= shape.size()) return kUndefined;
      const auto factors = step.function == "size" ? shape.subspan(step.dimension, 1)
                                                   : shape.subspan(step.dimension + 1);
      stack.push_back(std::accumulate(factors.begin(), factors.end(), 1.0, std::multiplies<>()));
    } else {
      const Function& function = Functions().at(step.function);
      const double last = stack.back();
      if (function.operands == 2) stack.pop_back();
      stack.back() = function.apply(stack.back(), last);
    }
  }
  return stack.back();
}

absl::Status ShapeGuard::Check(Shapes shapes) const {
  if (const double holds = Evaluate(shapes); holds != 0 && !std::isnan(holds)) {
    return absl::OkStatus();
  }
  std::vector<std::string> fed;
  for (int input = 0; input < std::ssize(input_names_); ++input) {
    if (std::ranges::count(steps_, input, &Step::input) == 0) continue;
    fed.push_back(absl::StrCat(input_names_[input], " has the shape [",
                               absl::StrJoin(shapes[input], ", "), "]"));
  }
  return Invalid("the model was exported only for inputs with ", code_, ", but ",
                 absl::StrJoin(fed, " and "),
                 "; export it with an example of such a shape, or make its code take one path for "
                 "all sizes");
}

}  // namespace muster
