#include <string>
#include <vector>

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include "common/testing/scratch.h"
#include "common/testing/status_matchers.h"
#include "worker/data/testing/test_tables.h"

namespace muster {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

std::string Declare(const std::string& column, const std::string& values) {
  return absl::StrCat("categories {column: '", column, "' values: [", values, "]} ");
}

TEST(DeclaredCategories, KeepTheirOrderWhateverTheRowsHold) {
  const JobData data = Must(LoadCsv("Size,y\nS,1\n L ,2\n", Declare(" size", "'S', ' M', 'L'")));
  EXPECT_THAT(data.preprocessing.features(0).categorical().categories(),
              ElementsAre("S", "M", "L"));
  EXPECT_THAT(Inputs(data), ElementsAre(1, 0, 0, 0, 0, 1));
  EXPECT_THAT(data.notices, IsEmpty());
}

TEST(DeclaredCategories, AreSpeltAsCellsAre) {
  const std::string declared = Declare("a", "'3.0', '01', 'True'");
  EXPECT_THAT(Inputs(Must(LoadCsv("a,y\n3,1\nTRUE,2\n01,3\n", declared))),
              ElementsAre(1, 0, 0, 0, 0, 1, 0, 1, 0));
  const std::string parquet =
      ParquetFile({ColumnOf("a", "double", {"3"}), ColumnOf("y", "int64", {"1"})});
  EXPECT_THAT(Inputs(Must(Load("loss: MSE data {label: 'y' " + declared + "}", {parquet}))),
              ElementsAre(1, 0, 0));
}

TEST(DeclaredCategories, LeaveBlanksBlankUnlessTheyAreNames) {
  EXPECT_THAT(Inputs(Must(LoadCsv("a,y\nNA,1\nnull,2\n,3\n", Declare("a", "'DE', 'NA'")))),
              ElementsAre(0, 1, 0, 0, 0, 0));
}

TEST(DeclaredCategories, RefuseOtherValuesInTrainingRowsOnly) {
  const std::string spec = "loss: MSE data {label: 'y' " + Declare("a", "'iron', 'gold'") + "}";
  const std::string good = ScratchFile("t.csv", "a,y\ngold,1\n");
  const std::string bad = ScratchFile("t.csv", "a,y\ngold,1\nGold,2\n");
  EXPECT_THAT(Load(spec, {good, bad}),
              FailsWith("line 3, column \"a\": \"Gold\" is not among the column's values in "
                        "data.categories (the nearest is \"gold\")"));
  const JobData data = Must(Load(spec, {good}, {ScratchFile("t.csv", "a,y\nGold,1\ntin,2\n")}));
  EXPECT_THAT(Inputs(*data.validation), ElementsAre(0, 1, 0, 0));
  EXPECT_THAT(data.notices, ElementsAre(HasSubstr("encoded as zeros")));
}

TEST(DeclaredCategories, AreTheClassesOfTheLabel) {
  const std::string two = Declare("Y", "'yes', 'no'");
  const std::string three = Declare("y", "'yes', 'maybe', 'no'");
  const std::string text = "a,y\n1,no\n";
  const JobData data = Must(LoadCsv(text, three + "classes: 3", "CROSS_ENTROPY"));
  EXPECT_THAT(Classes(*data.train), ElementsAre(2));
  EXPECT_EQ(data.preprocessing.outputs(), 3);
  EXPECT_THAT(Targets(*Must(LoadCsv(text, two, "BINARY_CROSS_ENTROPY")).train), ElementsAre(1));
  EXPECT_THAT(LoadCsv(text, three, "BINARY_CROSS_ENTROPY"),
              FailsWith("data.categories lists 3 classes"));
  EXPECT_THAT(LoadCsv(text, Declare("y", "'no'"), "CROSS_ENTROPY"), FailsWith("at least two"));
  EXPECT_THAT(LoadCsv(text, two + "classes: 3", "CROSS_ENTROPY"), FailsWith("data.classes is 3"));
  EXPECT_THAT(LoadCsv(text, two), FailsWith("data.categories: holds the label, but mse"));
  EXPECT_THAT(LoadCsv("a,y\n1,yess\n", two, "CROSS_ENTROPY"),
              FailsWith("line 2, column \"y\": \"yess\" is not among"));
}

TEST(DeclaredCategories, RefuseBadDeclarations) {
  std::string many = "'p'";
  for (int i = 0; i < 1000; ++i) absl::StrAppend(&many, ", '", i, "'");
  const std::string text = "a,y\np,p\n";
  EXPECT_THAT(LoadCsv(text, Declare("b", "'p'")), FailsWith("no column \"b\" (data.categories)"));
  EXPECT_THAT(LoadCsv(text, Declare("a", "'p'") + Declare("A", "'p'")), FailsWith("listed twice"));
  EXPECT_THAT(LoadCsv(text, Declare("a", "'1', '1.0'")), FailsWith("read as one category"));
  EXPECT_THAT(LoadCsv(text, Declare("a", "'p', ' '")), FailsWith("has a blank value"));
  EXPECT_THAT(LoadCsv(text, Declare("a", "'" + std::string(1001, 'p') + "'")),
              FailsWith("1001 bytes"));
  EXPECT_THAT(LoadCsv(text, Declare("a", many)), FailsWith("1001 values, and the limit is 1000"));
  EXPECT_THAT(LoadCsv(text, Declare("y", many), "CROSS_ENTROPY"), IsOk());
  const TestTensor one = TensorOf<float>("F32", {1}, {1});
  EXPECT_THAT(Load("loss: MSE data {" + Declare("a", "'p'") + "}", {TensorFile(one, one)}),
              FailsWith("data.categories: is for tables"));
}

}  // namespace
}  // namespace muster
