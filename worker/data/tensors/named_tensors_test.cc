#include <cmath>
#include <map>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "common/formats/safetensors.h"
#include "common/testing/status_matchers.h"
#include "worker/data/testing/test_tables.h"

namespace muster {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

using Shape = std::vector<int64_t>;

TestTensor Zeros(const Shape& shape) {
  size_t count = 1;
  for (const int64_t size : shape) count *= size;
  return TensorOf("U8", shape, std::vector<uint8_t>(count));
}

TestTensor Longs(const Shape& shape, const std::vector<int64_t>& values) {
  return TensorOf("I64", shape, values);
}

// The shapes of the fields, or the error.
std::string Fit(const std::vector<Extent>& input, const std::vector<Extent>& output, const Shape& x,
                const Shape& y, const std::string& loss = "CROSS_ENTROPY") {
  const ModelNeeds needs{.inputs = {{.name = "image", .shape = input}}, .output = output};
  const auto data = Load("loss: " + loss, {TensorFile(Zeros(x), Zeros(y))}, {}, &needs);
  if (!data.ok()) return std::string(data.status().message());
  return ShapeText(data->train->fields()[0].shape) + ShapeText(data->train->fields()[1].shape);
}

ModelNeeds Tagger() {
  const Extent length{.least = 2, .most = 4, .symbol = "s"};
  return {.inputs = {{.name = "ids", .kind = InputKind::kInteger, .shape = {length}, .entries = 9},
                     {.name = "keep", .kind = InputKind::kBoolean, .shape = {length}}},
          .output = {length, {.least = 3, .most = 3}}};
}

TEST(NamedTensors, ReshapesOnlyWhatKeepsItsMeaning) {
  EXPECT_EQ(Fit(Fixed({3, 4, 5}), Fixed({2}), {2, 60}, {2, 1}), "[3, 4, 5][]");
  EXPECT_EQ(Fit(Fixed({1, 4, 5}), Fixed({2}), {2, 4, 5}, {2}), "[1, 4, 5][]");
  EXPECT_EQ(Fit(Fixed({4, 5}), Fixed({1}), {2, 4, 5, 1}, {2}, "MSE"), "[4, 5][1]");
  EXPECT_THAT(Fit(Fixed({3, 4, 5}), Fixed({2}), {2, 4, 5, 3}, {2}),
              HasSubstr("x has the shape [2, 4, 5, 3], but the model's image takes [rows, 3, 4, "
                        "5]; move the last dimension"));
  EXPECT_THAT(Fit({{}, {}}, Fixed({2}), {2, 16}, {2}), HasSubstr("takes [rows, any, any]"));
  EXPECT_THAT(Fit({{.symbol = "s"}, {.symbol = "s"}}, Fixed({2}), {2, 3, 4}, {2}),
              HasSubstr("takes"));
}

TEST(NamedTensors, FindsTheDimensionOfTheClasses) {
  EXPECT_EQ(Fit({}, Fixed({4, 7}), {2}, {2, 4}), "[][4]");
  EXPECT_EQ(Fit({}, Fixed({3, 4, 5}), {2}, {2, 4, 5}), "[][4, 5]");
  EXPECT_THAT(Fit({}, Fixed({4, 4}), {2}, {2, 4}), HasSubstr("make those sizes differ"));
  EXPECT_THAT(Fit({}, Fixed({4}), {2}, {2, 4}), HasSubstr("the numbers of the classes, as [rows]"));
  EXPECT_THAT(Fit({}, Fixed({1}), {2}, {2}), HasSubstr("use binary_cross_entropy"));
}

TEST(NamedTensors, FeedsInputsByNameAndLetsValidationHaveItsOwnLength) {
  const ModelNeeds needs = Tagger();
  const std::string train = TensorFile({{"ids", TensorOf<float>("F32", {1, 2}, {8, 0})},
                                        {"keep", Longs({1, 2}, {1, 0})},
                                        {"y", Longs({1, 2}, {2, 0})}});
  const std::string validation = TensorFile(
      {{"ids", Zeros({1, 3})}, {"keep", Zeros({1, 3})}, {"y", Longs({1, 3}, {0, -100, 1})}});
  const JobData data = Must(Load("loss: CROSS_ENTROPY", {train, train}, {validation}, &needs));
  EXPECT_THAT(IntegersOf(*data.train, 0), ElementsAre(8, 0, 8, 0));
  EXPECT_THAT(IntegersOf(*data.train, 1), ElementsAre(1, 0, 1, 0));
  EXPECT_THAT(IntegersOf(*data.validation, 2), ElementsAre(0, -100, 1));
  EXPECT_TRUE(data.has_ignored_labels && data.labels_are_tokens);
  EXPECT_THAT(data.notices, Contains(HasSubstr("left out the tensor padding")));
  EXPECT_FALSE(Must(Load("loss: CROSS_ENTROPY", {train}, {}, &needs)).has_ignored_labels);
}

TEST(NamedTensors, KeepsLargeIntegersAndWideRows) {
  const int64_t large = (int64_t{1} << 62) + 1;
  const ModelNeeds needs{.inputs = {{.name = "id", .kind = InputKind::kInteger},
                                    {.name = "image", .shape = Fixed({3, 1024, 512})}}};
  const std::string path =
      TensorFile({{"id", Longs({1}, {large})}, {"image", Zeros({1, 3, 1024, 512})}});
  EXPECT_THAT(IntegersOf(*Must(Load("loss: MODEL", {path}, {}, &needs)).train, 0),
              ElementsAre(large));
}

TEST(NamedTensors, StandardizesTheOneFloatingInput) {
  const ModelNeeds needs{
      .inputs = {{.name = "id", .kind = InputKind::kInteger}, {.name = "v", .shape = {{}}}}};
  const auto file = [](const TestTensor& v) {
    return TensorFile({{"id", Longs({2}, {1, 5})}, {"v", v}, {"y", Longs({2}, {8, 4})}});
  };
  const std::string spec = "loss: MSE data {standardize: true}";
  const std::string train = file(Longs({2, 1}, {1, 5}));
  const JobData data = Must(Load(spec, {train}, {}, &needs));
  EXPECT_THAT(IntegersOf(*data.train, 0), ElementsAre(1, 5));
  EXPECT_THAT(FloatsOf(*data.train, 1), ElementsAre(-1, 1));
  EXPECT_THAT(FloatsOf(*data.train, 2), ElementsAre(1, -1));
  EXPECT_THAT(Load(spec, {train}, {file(Zeros({2, 2}))}, &needs), FailsWith("v has 2 values"));
}

TEST(NamedTensors, RefusesBadFiles) {
  const ModelNeeds needs = Tagger();
  const auto load = [&](std::map<std::string, TestTensor> tensors, const std::string& data = "") {
    for (const char* name : {"ids", "keep"}) tensors.emplace(name, Zeros({2, 2}));
    if (!tensors.contains("labels")) tensors.emplace("y", Zeros({2, 2}));
    return Load("loss: CROSS_ENTROPY data {" + data + "}", {TensorFile(tensors)}, {}, &needs);
  };
  EXPECT_THAT(
      load({{"ids", Longs({2, 2}, {0, 0, 0, 9})}}),
      FailsWith("row 1 (from 0), element 1 of ids: 9 is not among the whole numbers 0 to 8"));
  EXPECT_THAT(load({{"ids", Longs({2, 2}, {0, -100, 0, 0})}}), FailsWith("-100 is not among"));
  EXPECT_THAT(load({{"ids", TensorOf<float>("F32", {2, 2}, {0, 0.5, 0, 0})}}),
              FailsWith("0.5 is not"));
  EXPECT_THAT(load({{"ids", TensorOf<float>("F32", {2, 2}, {0, std::nanf(""), 0, 0})}}),
              FailsWith("nan"));
  EXPECT_THAT(load({{"ids", Zeros({2, 5})}}), FailsWith("takes [rows, 2 to 4]"));
  EXPECT_THAT(load({{"keep", Zeros({2, 3})}}), FailsWith("to match the inputs before it"));
  EXPECT_THAT(load({{"keep", Zeros({3, 2})}}), FailsWith("ids has 2 rows, but keep has 3"));
  EXPECT_THAT(load({{"keep", Longs({2, 2}, {0, 2, 0, 0})}}), FailsWith("neither 0 nor 1"));
  EXPECT_THAT(load({{"y", Longs({2, 2}, {0, 0, 3, 0})}}), FailsWith("the model's 3 classes"));
  EXPECT_THAT(load({{"labels", Zeros({2, 2})}}), FailsWith("rename labels to y"));
  for (const std::string field : {"standardize: true", "sequence_length: 2", "classes: 4",
                                  "label: 'y'", "csv: {header: true}"}) {
    EXPECT_THAT(load({}, field), FailsWith("data." + field.substr(0, field.find(':'))));
  }
  EXPECT_THAT(Load("loss: MODEL", {TensorFile(Zeros({2}), Zeros({2}))}, {}, &needs),
              FailsWith("has no tensor named ids"));
}

}  // namespace
}  // namespace muster
