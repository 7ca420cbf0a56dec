#include "worker/data/table/csv_records.h"

#include <absl/strings/str_cat.h>
#include <gtest/gtest.h>

#include "common/base/random.h"
#include "common/testing/scratch.h"
#include "common/testing/status_matchers.h"

namespace muster {
namespace {

// Most blocks of these files are parsed at once, and those with an odd record one by one.
TEST(CsvRecords, GiveEachRecordItsCellsAndLineWhereverTheBlocksEnd) {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    Random random(RandomUse::kPass, {seed});
    std::string text;
    std::vector<std::pair<int64_t, std::vector<std::string>>> expected;
    for (int64_t line = 1; line < 40'000; ++line) {
      const std::string number = absl::StrCat(random.Next());
      const uint64_t kind = random.Below(20'000);
      if (kind == 0) {
        text += "\n";
      } else if (kind == 1) {
        text += ",\n";
      } else if (kind == 2) {
        text += "\"a\nb\",1\n";
        expected.push_back({line++, {"a\nb", "1"}});
      } else if (kind == 3) {
        text += "1,2,3\n";
        expected.push_back({line, {"1", "2", "3"}});
      } else {
        absl::StrAppend(&text, " ", number, R"(,"x,""y""")",
                        kind == 4       ? "\r"
                        : seed % 2 == 0 ? "\n"
                                        : "\r\n");
        expected.push_back({line, {number, R"(x,"y")"}});
        // A line feed right after a lone carriage return would join it.
        if (kind == 4) {
          text += ",\n";
          ++line;
        }
      }
    }
    CsvRecords records = Must(CsvRecords::Open(ScratchFile("a.csv", text), ',', 0));
    for (const auto& [line, cells] : expected) {
      ASSERT_TRUE(Must(records.Next()));
      ASSERT_EQ(records.line(), line);
      ASSERT_TRUE(std::ranges::equal(records.cells(), cells)) << "line " << line;
    }
    EXPECT_FALSE(Must(records.Next()));
  }
}

}  // namespace

}  // namespace muster
