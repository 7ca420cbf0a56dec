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

TEST(CsvFile, ReadsWhatSpreadsheetsSave) {
  for (const char* text : {
           "a,b,y\n1.5,2,3\n4,5,6",
           "\ufeffa,b,y\r\n1.5,2,3\r\n4,5,6\r\n",
           "a,b,y\r1.5,2,3\r4,5,6\r",
           "sep=;\na;b;y\n1,5;2;3\n4;5;6\n",
           "sep=:\na:b:y\n1.5:2:3\n4:5:6\n",
           "a\tb\ty\n1,5\t2\t3\n4\t5\t6\n",
           "\n;;\na;b;y\n;;;;\n1,5;2;3\n \n4;5;6\n;;\n",
           "a,b,y,,\n1.5,2,3,,\n4,5,6\n",
           "a,b,y\n1.5,2,3,\n4,5,6,\n",
           ",a,b,y\n,1.5,2,3\n,4,5,6\n",
           ",a,b,y\n0,1.5,2,3\n1,4,5,6\n",
           "Sales, by region, in May\n\na,b,y\n1.5,2,3\n4,5,6\n",
           "y;;\nMade on;2024-05-01;\na;b;y\n1,5;2;3\n4;5;6\n",
           " a , b , Y \n 1.5 ,\u00a02, \"3\"\n\"4\",\" 5\",6\n",
           "a,b,y\n\"1,5\",2,3\n4,5,6\n",
           "a,b,y\n1.5,2,3\n\ufeffa,b,y\n4,5,6\n",
           "a,b,y\n1.5,2,3\n4,5,6\nTotal,7,9\nAverage:,3.5,4.5\n",
       }) {
    SCOPED_TRACE(text);
    const auto data = LoadCsv(text);
    ASSERT_THAT(data, IsOk());
    EXPECT_THAT(Inputs(*data), ElementsAre(1.5, 2, 4, 5));
    EXPECT_THAT(Targets(*data->train), ElementsAre(3, 6));
  }
}

TEST(CsvFile, SaysWhatItLeavesOut) {
  EXPECT_THAT(Must(LoadCsv("Report\n,a,y\n0,1,2\n,a,y\n1,3,4\nSum,4,6\n")).notices,
              ElementsAre(HasSubstr("left out \"Unnamed: 0\" as a row index"),
                          HasSubstr("line 2: taken as the header, passing over \"Report\""),
                          HasSubstr("line 4: repeats the header"),
                          HasSubstr("line 6: starts with \"Sum\" and is left out")));
}

TEST(CsvFile, KeepsRowsWhoseCategoryIsACaption) {
  const JobData data = Must(LoadCsv("op,y\nsum,1\nmean,2\nsum,3\nmean,4\n"));
  EXPECT_THAT(Targets(*data.train), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(data.notices, Contains(HasSubstr("line 2: starts with \"sum\" and is read as data")));
}

TEST(CsvFile, ReadsThousandsSeparatorsWhereTheFileLeavesNoDoubt) {
  for (const char* text : {"a,y\n\"1,001\",1\n\"-12,345\",0.5\n", "a;y\n1.001;1\n-12.345;0,5\n",
                           "a;y\n1,001;1\n-12,345.00;1\n", "a,y\n1 001,1\n-12'345,1\n",
                           "a;y\n1.001;1.000,5\n-12.345;1\n"}) {
    EXPECT_THAT(Inputs(Must(LoadCsv(text))), ElementsAre(1001, -12345)) << text;
  }
  EXPECT_THAT(Inputs(Must(LoadCsv("a;y\n1,001;1\n0,5;1.234,5\n"))), ElementsAre(1.001F, 0.5F));
}

TEST(CsvFile, RefusesFreeTextUnlessItIsDeclared) {
  std::string text = "review,y\n";
  for (const char* word : {"good", "bad", "fine", "poor", "dull"}) {
    text += std::string("this one was ") + word + ",1\n";
  }
  EXPECT_THAT(LoadCsv(text), FailsWith("column \"review\": holds free text"));
  EXPECT_EQ(Must(LoadCsv(text, "categorical: 'review'")).preprocessing.inputs(), 5);
}

TEST(CsvFile, RefusesOneWordInTwoUnicodeForms) {
  EXPECT_THAT(LoadCsv("a,y\nK\u00f6ln,1\nKo\u0308ln,2\n", "categorical: 'a'"),
              FailsWith("is in another Unicode form"));
  EXPECT_THAT(LoadCsv("a,y\nK\u00f6ln,1\nK\u00d6LN,2\n"), FailsWith("is nearly"));
}

TEST(CsvFile, NamesThePlaceAndTheWayOut) {
  struct Case {
    std::string text;
    std::string place;
    std::string way_out;
  };
  const std::vector<Case> cases = {
      {"", "t.csv: is empty", "give a file"},
      {"a,y\n,\n", "t.csv: has column names but no rows", "add rows"},
      {"a,a,y\n1,2,3\n", "line 1: columns 1 and 2 are both named \"a\"", "rename"},
      {"Title\n\na,b,y\r\n1,2,3\r\n\r\n4,5\r\n", "line 6: has 2 cells", "before column \"y\""},
      {"a,y\n1,2\n1,5,2\n", "line 3: has 3 cells, but line 1 has 2", "put quotes"},
      {"a,y,b\n1,2,3\n1,5,2,\n", "line 3: has 4 cells", "put quotes"},
      {"a,,y\n1,2,3\n", "line 2: cell 2 holds \"2\"", "name the column"},
      {"t,y\n\"two\nlines\",1\nb,?\n", "line 4, column \"y\": the label is blank", "fill it in"},
      {"t,y\n\"a,1\nb,2\n", "line 2: a quote is never closed", "close"},
      {"t,y\n\"a,1\n\"b,2\nc,3\n", "line 2: a quote is not closed until", "close"},
      {"t,y\na,1\nK\xf6ln,2\n", "line 3: is not UTF-8", "save the table as CSV UTF-8"},
      {std::string("\xff\xfey\0\n\0", 6), "line 1: is not UTF-8", "save the table as CSV UTF-8"},
      {"PK\x03\x04...", "is a spreadsheet", "save the table as CSV"},
      {"a y\n1 2\n", "its only column is \"a y\"", "data.csv.delimiter"},
      {"a;y\n1.234;1\n", R"(line 2, column "a": "1.234" may have)", "data.csv.decimal"},
      {"a,y\n\"1,234\",1\n7,5\n", R"(line 2, column "a": "1,234" may)", "data.csv.decimal"},
      {"a,y\n\"1,5\",1\n1.234,1\n", R"(line 3, column "a": "1.234" may)", "data.csv.decimal"},
      {"a;y\n2.1;1,125\n", R"(line 2, column "y": the cell may)", "data.csv.decimal"},
      {"a;y\n192.168.100.200;1.025\n", R"(column "y": the cell may)", "data.csv.decimal"},
      {"a;y\n1.5;1\n2,5;1\n", R"(line 3, column "a": "2,5" has a decimal comma)", "one mark"},
      {"a;y\n1,234.5;1\n1.234,5;1\n", "has a decimal comma", "one mark"},
      {"a,y\n1,1\n2 kg,1\n", R"(line 3, column "a": "2 kg" is not a number)", "data.categorical"},
      {"a,y\nNA,1\nlow,1\n2,1\n", R"(line 3, column "a": "low" is not a number)", "correct"},
      {"a,y\n$1,1\n$2,1\n", R"(line 2, column "a": "$1" looks like a quantity)", "without units"},
      {"a,y\n1e39,1\n", "line 2, column \"a\": 1e+39 is beyond", "correct"},
      {"a,y\n1,-inf\n", "line 2, column \"y\": -inf is beyond", "correct"},
      {"a,y\n1,2\n2,2\n3,2\n4,2\n5,2\n15,10\n", "line 7: holds the totals", "delete"},
      {"1,2\na,y\n3,4\n", "line 1: looks like data", "data.csv.skip_rows to 1"},
      {"1,2,3,x\n4,5,6,y\n7,8,9,y\n", "looks like data", "data.csv.header"},
      {"a,y\n" + std::string(2 << 20, '1'), "line 2: is longer than the limit", "safetensors"},
      {"a,y" + std::string(30'000, ','), "line 1: has 30002 columns", "safetensors"},
  };
  for (const auto& [text, place, way_out] : cases) {
    EXPECT_THAT(LoadCsv(text).status(), testing::AllOf(FailsWith(place), FailsWith(way_out)));
  }
}

TEST(CsvFile, OptionsSettleWhatTheFileDoesNot) {
  EXPECT_THAT(Inputs(Must(LoadCsv("a;y\n1.234;1\n", "csv {decimal: '.'}"))), ElementsAre(1.234F));
  EXPECT_THAT(Inputs(Must(LoadCsv("a;y\n1.234;1\n", "csv {decimal: ','}"))), ElementsAre(1234));
  EXPECT_THAT(Inputs(Must(LoadCsv("a y\n7 1\n", "csv {delimiter: ' '}"))), ElementsAre(7));
  EXPECT_THAT(Inputs(Must(LoadCsv("\"\r\n\r\n1,2\r\na,y\r\n7,1\r\n", "csv {skip_rows: 3}"))),
              ElementsAre(7));
  EXPECT_THAT(Inputs(Must(LoadCsv("5,y\n7,1\n", "csv {header: true}"))), ElementsAre(7));
  EXPECT_THAT(Inputs(Must(LoadCsv("0,1,y\n7,8,1\n"))), ElementsAre(7, 8));
}

TEST(CsvFile, NeverTakesARowForTheHeader) {
  const std::string path = ScratchFile("t.data", "0,5;1;\n2,5;0;\n");
  EXPECT_THAT(Load("loss: MSE data {label: '1'}", {path}).status(), FailsWith("data.csv.header"));
  EXPECT_THAT(Inputs(Must(Load("loss: MSE data {label: '1' csv {header: false}}", {path}))),
              ElementsAre(0.5, 2.5));
}

TEST(CsvFile, CountsLinesAcrossBlocks) {
  std::string text = "note,a,y\r\n";
  for (int row = 0; row < 20'000; ++row) {
    absl::StrAppend(&text, "\"", std::string(row % 499, 'x'), "\r\n\",", row, ",1\r\n");
  }
  EXPECT_THAT(LoadCsv(text + "x,oops,1", "exclude: 'note'").status(), FailsWith("line 40002,"));
}

TEST(CsvFile, RefusesATruncatedGzipFile) {
  const std::string packed = Gzipped("a,y\n1,2\n3,4\n");
  EXPECT_THAT(LoadCsv(packed), IsOk());
  EXPECT_THAT(LoadCsv(packed.substr(0, packed.size() - 6)).status(), FailsWith("t.csv: Truncated"));
}

}  // namespace
}  // namespace muster
