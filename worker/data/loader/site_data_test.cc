// Private data, and the empty partitions that it shares with partition_by_file.
#include <string>
#include <vector>

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include "common/testing/scratch.h"
#include "common/testing/status_matchers.h"
#include "worker/data/testing/test_tables.h"

namespace muster {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kScaled =
    "label: 'y' standardize: true categories {column: 't' values: ['q', 'p']}";

std::string Csv(const std::string& text) { return ScratchFile("t.csv", text); }

TestTensor Floats(const std::vector<int64_t>& shape, const std::vector<float>& values) {
  return TensorOf("F32", shape, values);
}

std::string Tokens(const std::vector<int32_t>& tokens) {
  return TensorFile({{"tokens", TensorOf("I32", {std::ssize(tokens)}, tokens)}});
}

ModelNeeds Regressor() {
  return {.inputs = {{.name = "x", .shape = Fixed({2})}}, .output = Fixed({1})};
}

ModelNeeds Decoder() {
  return {.inputs = {{.name = "ids", .kind = InputKind::kInteger, .shape = Fixed({1})}},
          .output = Fixed({1, 9})};
}

v1::JobSpec Private(const std::string& data, const std::string& loss = "MSE") {
  return SpecOf(absl::StrCat("loss: ", loss, " data {private {name: 'rows'} ", data, "}"), {});
}

absl::StatusOr<JobData> Site(const v1::JobSpec& spec, const std::string& path,
                             const std::vector<Moments>& pooled = {},
                             const ModelNeeds* needs = nullptr) {
  return LoadSiteData(spec, needs, {.train = path}, pooled);
}

TEST(SiteData, MeasuresItsOwnRowsWhateverIsPooled) {
  const std::string path = Csv("a,t,y\n1,p,2\n,p,2\n5,p,2\n");
  for (const auto& pooled : {std::vector<Moments>(), std::vector<Moments>(2, {9, 0, 9, 9})}) {
    const std::vector<Moments> own = Must(Site(Private(kScaled), path, pooled)).moments;
    ASSERT_EQ(own.size(), 2);
    EXPECT_EQ(own[0].count(), 2);
    EXPECT_EQ(own[0].blanks(), 1);
    EXPECT_EQ(own[0].mean(), 3);
    EXPECT_EQ(own[0].squares(), 8);
    EXPECT_EQ(own[1].mean(), 2);
  }
  EXPECT_THAT(Site(Private(kScaled), path, {{1, 0, 0, 0}}), FailsWith("the same columns"));
}

TEST(SiteData, TablesGetThePreprocessingOfAllFilesTogether) {
  const std::vector<std::string> paths = {
      Csv("a,t,y\n1,p,2\n,p,3\n5,p,7\n"), Csv("a,t,y\nNA,q,4\n"), Csv("a,t,y\n"),
      ParquetFile(
          {ColumnOf("a", "double", {}), ColumnOf("t", "string", {}), ColumnOf("y", "double", {})})};
  const JobData whole =
      Must(Load(absl::StrCat("loss: MSE data {", kScaled, "}"), {paths[0], paths[1]}));
  const std::vector<int64_t> rows = {3, 1, 0, 0};
  std::vector<float> inputs;
  for (size_t i = 0; i < paths.size(); ++i) {
    EXPECT_THAT(Site(Private(kScaled), paths[i]), IsOk());
    const JobData site = Must(Site(Private(kScaled), paths[i], whole.moments));
    EXPECT_EQ(LayoutOf(site), LayoutOf(whole));
    EXPECT_THAT(site.rows_per_file, ElementsAre(rows[i]));
    for (const float input : Inputs(site)) inputs.push_back(input);
  }
  EXPECT_EQ(inputs, Inputs(whole));
}

TEST(SiteData, TensorsGetThePreprocessingOfAllFilesTogether) {
  const std::vector<std::string> paths = {
      TensorFile(Floats({2, 2}, {1, 2, 3, 4}), Floats({2}, {1, 2})),
      TensorFile(Floats({1, 2}, {8, 9}), Floats({1}, {6})),
      TensorFile(Floats({0, 2}, {}), Floats({0}, {}))};
  const ModelNeeds regressor = Regressor();
  for (const ModelNeeds* needs : {static_cast<const ModelNeeds*>(nullptr), &regressor}) {
    const JobData whole =
        Must(Load("loss: MSE data {standardize: true}", {paths[0], paths[1]}, {}, needs));
    for (const std::string& path : paths) {
      EXPECT_EQ(Must(Site(Private("standardize: true"), path, {}, needs)).moments.size(), 3);
      EXPECT_EQ(LayoutOf(Must(Site(Private("standardize: true"), path, whole.moments, needs))),
                LayoutOf(whole));
    }
  }
  EXPECT_THAT(
      Site(Private(""), TensorFile(Floats({0, 1 << 30, 1 << 30, 1 << 30}, {}), Floats({0}, {}))),
      FailsWith("x has the shape"));
}

TEST(SiteData, AnEmptyTokenStreamHasNoRows) {
  const ModelNeeds needs = Decoder();
  const v1::JobSpec spec = Private("", "CROSS_ENTROPY");
  const JobData empty = Must(Site(spec, Tokens({}), {}, &needs));
  EXPECT_EQ(empty.train->rows(), 0);
  EXPECT_EQ(LayoutOf(empty), LayoutOf(Must(Site(spec, Tokens({1, 2, 3}), {}, &needs))));
}

TEST(SiteData, TakesTheRoundingOfPoolingForAConstant) {
  const auto scale = [](double squares) {
    const JobData data = Must(Site(Private(kScaled), Csv("a,t,y\n-0.1,p,1\n"),
                                   std::vector<Moments>(2, {4, 0, -0.1, squares})));
    return data.preprocessing.features(0).numeric().scale();
  };
  EXPECT_EQ(scale(4e-32), 1);
  EXPECT_DOUBLE_EQ(scale(4e-22), 1e-11);
}

TEST(SiteData, RefusesABlankInAColumnWithoutAPooledMean) {
  EXPECT_THAT(Site(Private("label: 'y'"), Csv("a,y\n,1\n"), {{0, 0, 0, 0}}),
              FailsWith("column \"a\": is blank, and the sites gave no mean"));
  const JobData data = Must(Site(Private("label: 'y'"), Csv("a,y\n2,1\n"), {{0, 0, 0, 0}}));
  EXPECT_FALSE(data.preprocessing.features(0).numeric().has_fill());
}

TEST(SiteData, LearnsNoWidthFromItsRows) {
  const std::string words = Csv("t,y\np,no\n");
  const std::string numbers = Csv("t,y\n1,0\n");
  const std::string classes = "categories {column: 'y' values: ['yes', 'no']} label: 'y' ";
  EXPECT_THAT(
      Site(Private(classes, "CROSS_ENTROPY"), words),
      FailsWith("line 2, column \"t\": \"p\" is not a number, and private data must declare"));
  EXPECT_THAT(Site(Private("label: 'y'", "BINARY_CROSS_ENTROPY"), Csv("t,y\n1,no\n")),
              FailsWith("data.categories"));
  EXPECT_THAT(Site(Private("label: 'y' categorical: 't'"), numbers),
              FailsWith("holds \"t\", but private data must declare"));
  EXPECT_THAT(Site(Private("label: 'y' categorical: 'y' classes: 2", "CROSS_ENTROPY"), numbers),
              FailsWith("holds \"y\""));
  const JobData data =
      Must(Site(Private(classes + "categorical: 't' categories {column: 't' values: ['q', 'p']}",
                        "CROSS_ENTROPY"),
                words));
  EXPECT_THAT(Inputs(data), ElementsAre(0, 1));
  EXPECT_THAT(Classes(*data.train), ElementsAre(1));
  EXPECT_EQ(Must(Site(Private("label: 'y' classes: 5", "CROSS_ENTROPY"), numbers))
                .preprocessing.outputs(),
            5);
}

TEST(SiteData, HoldsOutWhatItCanSpare) {
  const auto split = [](const std::string& fraction, const std::string& rows) {
    const JobData data =
        Must(Site(Private("label: 'y' validation_fraction: " + fraction), Csv("a,y\n" + rows)));
    EXPECT_EQ(data.moments[0].count(), data.train->rows());
    return std::vector<int64_t>{data.train->rows(), data.validation ? data.validation->rows() : -1};
  };
  EXPECT_THAT(split("0.3", "1,2\n3,4\n5,6\n"), ElementsAre(2, 1));
  EXPECT_THAT(split("0.1", "1,2\n3,4\n"), ElementsAre(2, -1));
  EXPECT_THAT(split("0.9", "1,2\n3,4\n"), ElementsAre(1, 1));
  EXPECT_THAT(split("0.5", "1,2\n"), ElementsAre(1, -1));
  EXPECT_THAT(split("0.5", ""), ElementsAre(0, -1));
}

TEST(SiteData, PrefersItsOwnValidationFile) {
  v1::JobSpec spec = Private("label: 'y'");
  spec.mutable_data()->add_validation(Csv("a,y\n7,0\n"));
  const auto validation = [&](const std::string& path) {
    return Must(LoadSiteData(spec, nullptr, {Csv("a,y\n1,0\n"), path}, {})).validation;
  };
  EXPECT_THAT(Inputs(*validation("")), ElementsAre(7));
  EXPECT_THAT(Inputs(*validation(Csv("a,y\n8,0\n"))), ElementsAre(8));
  EXPECT_EQ(validation(Csv("a,y\n")), nullptr);
  EXPECT_THAT(LoadSiteData(spec, nullptr, {Csv("a,y\n1,0\n"), Tokens({})}, {}),
              FailsWith("either tables or safetensors"));
}

TEST(SiteData, LeavesAModelThatReadsNewData) {
  const std::string table = Csv("a,b,y\n1,2,3\n5,8,9\n");
  const std::string tensors = TensorFile(Floats({2, 2}, {1, 2, 5, 8}), Floats({2}, {3, 9}));
  const ModelNeeds regressor = Regressor();
  const auto check = [](const v1::JobSpec& spec, const ModelNeeds* needs, const std::string& path,
                        const std::string& other) {
    const JobData site = Must(Site(spec, path, {}, needs));
    for (const bool labelled : {false, true}) {
      EXPECT_EQ(Inputs(Must(LoadNewData(path, spec, needs, site.preprocessing, labelled))),
                Inputs(site));
    }
    EXPECT_THAT(LoadNewData(other, spec, needs, site.preprocessing, false),
                FailsWith("was trained on"));
  };
  for (const ModelNeeds* needs : {static_cast<const ModelNeeds*>(nullptr), &regressor}) {
    check(Private("label: 'y' standardize: true"), needs, table, tensors);
    check(Private("standardize: true"), needs, tensors, table);
    check(Private(""), needs, tensors, table);
  }
  check(Private("exclude: 'y'", "MODEL"), &regressor, table, tensors);
}

TEST(EmptyPartitions, AreForAveragingByFileAlone) {
  const std::string empty = Csv("a,y\n");
  const std::string full = Csv("a,y\np,1\nq,2\n");
  const std::string spec =
      "loss: MSE strategy {fedavg {}} data {label: 'y' partition_by_file: true}";
  const JobData data = Must(Load(spec, {empty, full, empty}));
  EXPECT_THAT(data.rows_per_file, ElementsAre(0, 2, 0));
  EXPECT_THAT(Inputs(data), ElementsAre(1, 0, 0, 1));
  EXPECT_THAT(data.notices, Contains(HasSubstr("no rows, so its partition is empty")));
  EXPECT_THAT(Load(spec, {empty, Csv("a,y\n1,\n"), empty}), FailsWith("line 2, column \"y\""));
  EXPECT_THAT(Load(spec, {empty, empty}), FailsWith("no rows"));
  EXPECT_THAT(Load(spec, {full}, {empty}), FailsWith("no rows"));
  EXPECT_THAT(Load("loss: MSE strategy {fedavg {}} data {label: 'y'}", {full, empty}),
              FailsWith("no rows"));
  EXPECT_THAT(Load("loss: MSE data {label: 'y' partition_by_file: true}", {full, empty}),
              FailsWith("no rows"));
}

TEST(EmptyPartitions, MayBeTensorsOrTokens) {
  const std::string by_file = " strategy {local_sgd {}} data {partition_by_file: true}";
  const std::string empty = TensorFile(Floats({0, 2}, {}), Floats({0}, {}));
  const std::string full = TensorFile(Floats({1, 2}, {1, 2}), Floats({1}, {3}));
  const ModelNeeds regressor = Regressor();
  for (const ModelNeeds* needs : {static_cast<const ModelNeeds*>(nullptr), &regressor}) {
    const JobData data = Must(Load("loss: MSE" + by_file, {empty, full, empty, full}, {}, needs));
    EXPECT_THAT(data.rows_per_file, ElementsAre(0, 1, 0, 1));
    EXPECT_THAT(Inputs(data), ElementsAre(1, 2, 1, 2));
    EXPECT_THAT(Load("loss: MSE", {full, empty}, {}, needs), FailsWith("has tensors but no rows"));
  }
  EXPECT_THAT(Load("loss: MSE" + by_file, {TensorFile(Floats({0, 3}, {}), Floats({0}, {})), full}),
              FailsWith("the same shape"));
  const ModelNeeds decoder = Decoder();
  const JobData data =
      Must(Load("loss: CROSS_ENTROPY" + by_file, {Tokens({}), Tokens({1, 2, 3})}, {}, &decoder));
  EXPECT_THAT(data.rows_per_file, ElementsAre(0, 2));
  EXPECT_THAT(Classes(*data.train), ElementsAre(2, 3));
}

}  // namespace
}  // namespace muster
