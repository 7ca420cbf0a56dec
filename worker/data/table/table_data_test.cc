#include <algorithm>
#include <numeric>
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

constexpr const char* kRegression = "loss: MSE data {label: 'y'}";
constexpr const char* kClassification = "loss: CROSS_ENTROPY data {label: 'y'}";

std::string Csv(std::string_view text) { return ScratchFile("t.csv", text); }

TEST(TableData, EncodesNumbersBooleansAndText) {
  const JobData data = Must(LoadCsv(
      "id,n,y,ok,town\nr1,1,5,TRUE,b\nr2,#N/A,6,false,a\nr3,4,7,true,NA\n", "exclude: ' ID '"));
  EXPECT_THAT(Inputs(data), ElementsAre(1, 1, 0, 1, 2.5, 0, 1, 0, 4, 1, 0, 0));
  EXPECT_EQ(data.preprocessing.format_version(), 1);
  EXPECT_EQ(data.preprocessing.outputs(), 1);
  EXPECT_THAT(data.preprocessing.features(2).categorical().categories(), ElementsAre("a", "b"));
  EXPECT_THAT(data.notices, Contains(HasSubstr("line 3, column \"n\": 1 cell is blank, and filled "
                                               "with the training mean, 2.5")));
  EXPECT_EQ(data.validation, nullptr);
  EXPECT_EQ(data.SourceRow(2), 2);
}

TEST(TableData, ScalesValidationRowsByTheTrainingRows) {
  const JobData data = Must(Load("loss: MSE data {label: 'y' standardize: true}",
                                 {Csv("a,c,t,y\n1,0.1,p,10\n"), Csv("y,T,c,a\n30,q,0.1,5\n")},
                                 {Csv("t,extra,y,a,c\nnew,0,50,9,2.1\nq,0,20,,0.1\n")}));
  EXPECT_THAT(Inputs(data), ElementsAre(-1, 0, 1, 0, 1, 0, 0, 1));
  EXPECT_THAT(Targets(*data.train), ElementsAre(-1, 1));
  EXPECT_THAT(Inputs(*data.validation), ElementsAre(3, 2, 0, 0, 0, 0, 0, 1));
  EXPECT_THAT(Targets(*data.validation), ElementsAre(3, 0));
  EXPECT_THAT(data.rows_per_file, ElementsAre(1, 1));
  EXPECT_THAT(data.notices, Contains(HasSubstr("left out \"extra\"")));
}

TEST(TableData, HoldsOutSeededRowsAndLearnsNothingFromThem) {
  const std::vector<std::string> files = {Csv("a,y\n0,0\n1,1\n2,2\n3,3\n"),
                                          Csv("a,y\n4,4\n5,5\n6,6\n7,7\n8,8\n9,9\n")};
  const std::string spec = "loss: MSE data {label: 'y' validation_fraction: 0.3}";
  const JobData data = Must(Load(spec, files));
  ASSERT_EQ(data.train->rows(), 7);
  std::vector<float> rows = Targets(*data.train);
  EXPECT_THAT(data.source_rows.ToVector(), testing::ElementsAreArray(rows));
  EXPECT_TRUE(std::ranges::is_sorted(rows));
  const auto from_first = std::ranges::count_if(rows, [](float row) { return row < 4; });
  EXPECT_THAT(data.rows_per_file, ElementsAre(from_first, 7 - from_first));
  EXPECT_DOUBLE_EQ(data.preprocessing.features(0).numeric().fill(),
                   std::accumulate(rows.begin(), rows.end(), 0.0) / 7);
  for (const float row : Targets(*data.validation)) rows.push_back(row);
  EXPECT_THAT(rows, testing::UnorderedElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9));
  EXPECT_EQ(Must(Load(spec, files)).source_rows.ToVector(), data.source_rows.ToVector());
  EXPECT_NE(Must(Load(spec + " seed: 1", files)).source_rows.ToVector(),
            data.source_rows.ToVector());
}

TEST(TableData, LeavesARowOnEachSide) {
  EXPECT_THAT(LoadCsv("a,y\n1,2\n3,4\n", "validation_fraction: 0.1"), FailsWith("for validation"));
  EXPECT_THAT(LoadCsv("a,y\n1,2\n3,4\n", "validation_fraction: 0.9"), FailsWith("for training"));
}

TEST(TableData, NumbersClasses) {
  const JobData text = Must(LoadCsv("a,y\n1,dog\n2,cat\n3,None\n", "", "CROSS_ENTROPY"));
  EXPECT_THAT(text.preprocessing.label().classes(), ElementsAre("None", "cat", "dog"));
  EXPECT_THAT(Classes(*text.train), ElementsAre(2, 1, 0));

  const char* numbers = "a,y\n1,10\n2,5\n3,10.0\n";
  const JobData plain = Must(LoadCsv(numbers, "", "CROSS_ENTROPY"));
  EXPECT_EQ(plain.preprocessing.outputs(), 11);
  EXPECT_THAT(plain.notices, ElementsAre(HasSubstr("9 have no training row")));
  EXPECT_EQ(Must(LoadCsv(numbers, "classes: 20", "CROSS_ENTROPY")).preprocessing.outputs(), 20);
  const JobData binary = Must(LoadCsv(numbers, "categorical: 'y'", "BINARY_CROSS_ENTROPY"));
  EXPECT_EQ(binary.preprocessing.outputs(), 1);
  EXPECT_THAT(Targets(*binary.train), ElementsAre(1, 0, 1));
}

TEST(TableData, RefusesBadLabels) {
  const auto classify = [](std::string_view label, std::string_view data = "") {
    return LoadCsv(absl::StrCat("a,y\n1,1\n2,", label), data, "CROSS_ENTROPY").status();
  };
  EXPECT_THAT(classify("-1"), FailsWith("line 3, column \"y\": the label -1 is out of range"));
  EXPECT_THAT(classify("1e9"), FailsWith("data.categorical"));
  EXPECT_THAT(classify("2", "classes: 2"), FailsWith("the classes are 0 to 1"));
  EXPECT_THAT(classify("0.5"), FailsWith("not a whole number"));
  EXPECT_THAT(classify(""), FailsWith("line 3, column \"y\": the label is blank"));
  EXPECT_THAT(classify("2\n3,NaN", "categorical: 'y'"), FailsWith("counts as blank"));
  EXPECT_THAT(LoadCsv("a,y\n1,-1\n", "", "BINARY_CROSS_ENTROPY"), FailsWith("outside [0, 1]"));
  EXPECT_THAT(LoadCsv("a,y\n1,p\n1,q\n1,r\n", "", "BINARY_CROSS_ENTROPY"),
              FailsWith("exactly two"));
  EXPECT_THAT(LoadCsv("a,y\n1,cat\n"), FailsWith("\"cat\" is not a number"));
  EXPECT_THAT(Load(kClassification, {Csv("a,y\n1,0\n2,1\n")}, {ScratchFile("v.csv", "a,y\n1,2\n")}),
              FailsWith("v.csv: line 2, column \"y\": the label 2 is out of range"));
  EXPECT_THAT(Load(kClassification, {Csv("a,y\n1,cat\n2,dog\n")}, {Csv("a,y\n1,dogs\n")}),
              FailsWith("\"dogs\" is in no training row (the nearest is \"dog\")"));
}

TEST(TableData, CatchesMisspelledCategories) {
  const char* text = "t,y\ngold,1\nGold.,2\n";
  EXPECT_THAT(LoadCsv(text), FailsWith("line 3, column \"t\": \"Gold.\" is nearly \"gold\""));
  EXPECT_EQ(Must(LoadCsv(text, "categorical: 't'")).preprocessing.inputs(), 2);
  std::string classes = "a,y\n1,glod\n";
  for (int i = 0; i < 10; ++i) classes += "1,gold\n2,iron\n";
  EXPECT_THAT(Must(LoadCsv(classes, "", "CROSS_ENTROPY")).notices,
              ElementsAre(HasSubstr("the only row of the class \"glod\"")));
}

TEST(TableData, DeclaredCategoriesKeepTheirSpelling) {
  const JobData data = Must(LoadCsv("c,y\nNA,1\n01,2\n1,3\nDE,4\n", "categorical: 'c'"));
  EXPECT_THAT(data.preprocessing.features(0).categorical().categories(),
              ElementsAre("01", "1", "DE", "NA"));
}

TEST(TableData, RefusesUnusableColumns) {
  EXPECT_THAT(Load(kRegression, {"/no/such.csv"}), FailsWith("/no/such.csv"));
  EXPECT_THAT(Load("loss: MSE", {Csv("a,y\n1,2\n")}), FailsWith("data.label: is missing"));
  EXPECT_THAT(LoadCsv("width,yy\n1,2\n"),
              FailsWith("t.csv: line 1: has no column \"y\" (data.label); the nearest is \"yy\""));
  EXPECT_THAT(LoadCsv("Ab,aB,y\n1,2,3\n", "exclude: 'ab'"), FailsWith("write \"Ab\" or \"aB\""));
  EXPECT_THAT(LoadCsv("a,y\n1,2\n", "exclude: 'y'"), FailsWith("is the label"));
  EXPECT_THAT(LoadCsv("a,y\n1,2\n", "exclude: 'a'"), FailsWith("at least one feature"));
  EXPECT_THAT(LoadCsv("a,y\nNA,2\n"), FailsWith("blank in every training row"));
  EXPECT_THAT(Load(kRegression, {Csv("a,y\n1,2\n"), Csv("b,y\n1,2\n")}),
              FailsWith("has no column \"a\""));
  EXPECT_THAT(Load(kRegression, {Csv("a,y\n1,2\n"), Csv("a,y\nlow,2\n")}),
              FailsWith("\"low\" is not a number"));
  EXPECT_THAT(Load(kRegression, {Csv("a,A,y\n1,2,3\n")}, {Csv("a,y\n1,2\n")}),
              FailsWith("fits two columns"));
  std::string ids = "id,y\n";
  for (int row = 0; row <= 1000; ++row) absl::StrAppend(&ids, "user", row, ",1\n");
  EXPECT_THAT(LoadCsv(ids), FailsWith("the limit is 1000; list a column of ids"));
}

TEST(TableData, ReadsParquetTypes) {
  const std::string path = ParquetFile(
      {ColumnOf("d", "decimal", {"1.25", "", "2.75"}), ColumnOf("f", "float", {"nan", "1", "2"}),
       ColumnOf("t", "dictionary", {"q", "", "p"}), ColumnOf("k", "double", {"10", "5", "10"}),
       ColumnOf("y", "bool", {"true", "false", "true"}),
       ColumnOf("__index_level_0__", "int64", {"7", "8", "9"})});
  const JobData data = Must(Load("loss: CROSS_ENTROPY data {label: 'y' categorical: 'k'}", {path}));
  EXPECT_THAT(Inputs(data),
              ElementsAre(1.25, 1.5, 0, 1, 0, 1, 2, 1, 0, 0, 1, 0, 2.75, 2, 1, 0, 0, 1));
  EXPECT_THAT(Classes(*data.train), ElementsAre(1, 0, 1));
}

TEST(TableData, RefusesBadParquet) {
  const TestColumn y = ColumnOf("y", "int64", {"1", "2"});
  EXPECT_THAT(Load(kRegression, {ParquetFile({ColumnOf("a", "double", {"1", "inf"}), y})}),
              FailsWith("row 1 (from 0), column \"a\": inf is beyond"));
  EXPECT_THAT(Load(kRegression, {ParquetFile({ColumnOf("a", "date32", {"", "2024-01-01"}), y})}),
              FailsWith("column \"a\": has the type date32"));
  EXPECT_THAT(
      Load(kRegression, {ParquetFile({ColumnOf("a", "int64", {}), ColumnOf("y", "int64", {})})}),
      FailsWith("no rows"));
  EXPECT_THAT(Load(kRegression, {ScratchFile("t.parquet", "a,y\n1,2\n")}),
              FailsWith("t.parquet: cannot be read as Parquet"));
}

}  // namespace
}  // namespace muster
