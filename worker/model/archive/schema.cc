#include "worker/model/archive/schema.h"

#include <array>

#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include "common/base/status.h"

namespace muster::schema {
namespace {

constexpr int kStridedLayout = 7;
constexpr size_t kMaxDimensions = 64;

// The schema numbers its enums from 1, and not as c10 does.
template <typename Enum, size_t kSize>
absl::StatusOr<Enum> ReadEnum(const Json& number, const std::array<Enum, kSize>& values,
                              const char* what) {
  const size_t index = static_cast<size_t>(Integer(number)) - 1;
  if (index >= kSize) return Invalid("the ", what, " numbered ", index + 1, " is not supported");
  return values[index];
}

Extent ReadExtent(const Json& size, const Json& ranges, bool is_input) {
  const auto [kind, content] = Member(size);
  if (kind == "as_int") return {Integer(content), Integer(content)};
  std::string_view text = content.at("expr_str").get_ref<const std::string&>();
  if (!absl::ConsumePrefix(&text, "Symbol('")) {
    // An input's size that follows from another's is safe only at the size of the example.
    return is_input ? ReadExtent({{"as_int", content.at("hint").at("as_int")}}, ranges, false)
                    : Extent();
  }
  Extent extent{.least = 1, .symbol = std::string(text.substr(0, text.find('\'')))};
  if (const auto range = ranges.find(extent.symbol); range != ranges.end()) {
    // The exporter assumes sizes above 1, and PyTorch runs its graphs on size 1 all the same.
    if (range->at("min_val") > 2) extent.least = Integer(range->at("min_val"));
    if (!range->at("max_val").is_null()) extent.most = Integer(range->at("max_val"));
  }
  return extent;
}

absl::StatusOr<Argument> ReadScalar(std::string_view kind, const Json& content, Resolve resolve) {
  if (kind == "as_none") return Argument();
  if (kind == "as_name") return resolve(content);
  if (kind == "as_tensor") return resolve(content.at("name"));
  if (kind == "as_int") return Argument::Constant(Integer(content));
  if (kind == "as_bool") return Argument::Constant(content.get<bool>());
  if (kind == "as_string") return Argument::Constant(content.get<std::string>());
  if (kind == "as_device") return Argument{.kind = Argument::Kind::kDevice};
  if (kind == "as_layout" && content == kStridedLayout) return Argument::Constant(at::kStrided);
  if (kind == "as_float") {
    double special = 0;
    const bool is_special =
        content.is_string() && absl::SimpleAtod(content.get<std::string>(), &special);
    return Argument::Constant(is_special ? special : content.get<double>());
  }
  if (kind == "as_scalar_type") {
    MUSTER_ASSIGN_OR_RETURN(const at::ScalarType type, ReadType(content));
    return Argument::Constant(type);
  }
  if (kind == "as_memory_format") {
    using Format = at::MemoryFormat;
    constexpr std::array kFormats = {Format::Contiguous, Format::ChannelsLast,
                                     Format::ChannelsLast3d, Format::Preserve};
    MUSTER_ASSIGN_OR_RETURN(const Format format, ReadEnum(content, kFormats, "memory format"));
    return Argument::Constant(format);
  }
  return Invalid("an argument of the kind ", kind, " is not supported");
}

absl::StatusOr<Argument> ReadItem(std::string_view kind, const Json& content, Resolve resolve) {
  if (!kind.starts_with("as_sym_") && !kind.starts_with("as_optional_")) {
    return ReadScalar(kind, content, resolve);
  }
  const auto [inner_kind, inner] = Member(content);
  return ReadScalar(inner_kind, inner, resolve);
}

}  // namespace

std::pair<std::string, const Json&> Member(const Json& choice) {
  if (!choice.is_object() || choice.size() != 1) {
    throw Json::other_error::create(0, "expected an object with one member", nullptr);
  }
  return {choice.begin().key(), choice.front()};
}

int64_t Integer(const Json& number) {
  if (number.is_number_float()) throw Json::other_error::create(0, "expected an integer", nullptr);
  return number.get<int64_t>();
}

absl::StatusOr<at::ScalarType> ReadType(const Json& number) {
  constexpr std::array kTypes = {
      at::kByte,          at::kChar,  at::kShort,   at::kInt,         at::kLong,
      at::kHalf,          at::kFloat, at::kDouble,  at::kComplexHalf, at::kComplexFloat,
      at::kComplexDouble, at::kBool,  at::kBFloat16};
  return ReadEnum(number, kTypes, "element type");
}

absl::StatusOr<ValueInfo> ReadTensorInfo(const Json& meta, const Json& ranges, bool is_input) {
  if (meta.at("layout") != kStridedLayout) return Invalid("sparse tensors are not supported");
  if (meta.at("sizes").size() > kMaxDimensions) return Invalid("a tensor has too many dimensions");
  ValueInfo info;
  MUSTER_ASSIGN_OR_RETURN(info.type, ReadType(meta.at("dtype")));
  for (const Json& size : meta.at("sizes")) {
    const Extent& extent = info.shape.emplace_back(ReadExtent(size, ranges, is_input));
    if (extent.least < 0 || extent.most < extent.least) return Invalid("a size is impossible");
  }
  return info;
}

absl::StatusOr<Argument> ReadArgument(const Json& choice, Resolve resolve) {
  const auto [kind, content] = Member(choice);
  if (!content.is_array()) return ReadItem(kind, content, resolve);
  Argument list{.kind = Argument::Kind::kList};
  for (const Json& item : content) {
    MUSTER_ASSIGN_OR_RETURN(list.items.emplace_back(),
                            ReadItem(absl::StripSuffix(kind, "s"), item, resolve));
  }
  return list;
}

}  // namespace muster::schema
