// Reaches the paths of tables beyond memory with small budgets.
#include <sys/resource.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <future>
#include <string>
#include <vector>

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include "common/base/status.h"
#include "common/storage/roots.h"
#include "common/testing/scratch.h"
#include "common/testing/status_matchers.h"
#include "worker/data/checksum.h"
#include "worker/data/loader/hold_out.h"
#include "worker/data/table/cache_entry.h"
#include "worker/data/table/parsed_tables.h"
#include "worker/data/table/table_data.h"
#include "worker/data/testing/test_tables.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

constexpr TableBudget kMapped{.memory_bytes = 0};
constexpr TableBudget kInBlocks{.large_rows = 10, .block_bytes = 256, .cached_blocks = 3};
constexpr const char* kScaled = "loss: CROSS_ENTROPY data {label: 'y' standardize: true}";
// More than two chunks of a column.
constexpr int kManyRows = 35'001;

// Has floats, numbers that need a double, blanks and text.
std::string MixedCsv(int rows) {
  std::string text = "a,b,t,y\n";
  for (int row = 0; row < rows; ++row) {
    absl::StrAppend(&text, row % 11 == 3 ? "" : absl::StrCat(row % 97), ",", row + 1'000'000, ".1,",
                    row % 3 == 0 ? "p" : "q", ",", row % 4, "\n");
  }
  return text;
}

struct LoadedTable {
  Encoded train;
  Encoded held_out;
  std::vector<Moments> moments;
  std::string preprocessing;
  Notices notices;
};

absl::StatusOr<LoadedTable> LoadWithin(const TableBudget& budget, const std::string& path,
                                       const std::string& spec_text = kScaled) {
  const v1::JobSpec spec = SpecOf(spec_text, {path});
  LoadedTable table;
  MUSTER_ASSIGN_OR_RETURN(const auto files,
                          ReadTables({.paths = {path}, .spec = &spec}, table.notices, budget));
  MUSTER_ASSIGN_OR_RETURN(const RowSplit split,
                          HoldOut(spec, files->places().rows(), files->is_large()));
  MUSTER_ASSIGN_OR_RETURN(table.moments, files->Measure(split.train));
  MUSTER_ASSIGN_OR_RETURN(const auto fitted, files->Fit(split.train, table.moments, table.notices));
  table.preprocessing = fitted.SerializeAsString();
  MUSTER_ASSIGN_OR_RETURN(table.train, files->Encode(split.train, fitted, table.notices));
  if (split.held_out.size() == 0) return table;
  MUSTER_ASSIGN_OR_RETURN(table.held_out, files->Encode(split.held_out, fitted, table.notices));
  return table;
}

void ExpectSameTable(const LoadedTable& table, const LoadedTable& expected) {
  EXPECT_EQ(Inputs(*table.train.examples), Inputs(*expected.train.examples));
  EXPECT_EQ(Classes(*table.train.examples), Classes(*expected.train.examples));
  EXPECT_EQ(table.train.crc32c, Must(ChecksumRows(*expected.train.examples)));
  EXPECT_EQ(table.train.has_blanks, expected.train.has_blanks);
  EXPECT_EQ(table.moments, expected.moments);
  EXPECT_EQ(table.preprocessing, expected.preprocessing);
  EXPECT_EQ(table.notices, expected.notices);
}

// Gives each test a $TMPDIR of its own.
class LargeTable : public testing::Test {
 protected:
  LargeTable() { setenv("TMPDIR", scratch.c_str(), /*overwrite=*/1); }
  ~LargeTable() override { setenv("TMPDIR", scratch.parent_path().c_str(), /*overwrite=*/1); }

  fs::path Cache() const { return scratch / absl::StrCat("muster-tables-", geteuid()); }
  std::vector<fs::path> Cached(std::string_view extension) const {
    std::vector<fs::path> files;
    for (const auto& entry : fs::recursive_directory_iterator(scratch)) {
      if (entry.is_regular_file() && entry.path().extension() == extension) files.push_back(entry);
    }
    return files;
  }

  const fs::path scratch = ScratchFolder();
  const std::string small_csv = ScratchFile("t.csv", MixedCsv(500));
};

TEST_F(LargeTable, GivesTheSameBitsInMemoryMappedInBlocksAndFromTheCache) {
  const std::string path = ScratchFile("t.csv", MixedCsv(kManyRows));
  const LoadedTable expected = Must(LoadWithin({}, path));
  const LoadedTable mapped = Must(LoadWithin(kMapped, path));
  ExpectSameTable(mapped, expected);
  EXPECT_EQ(mapped.train.block_rows, 0);
  EXPECT_TRUE(fs::is_empty(scratch));
  for (int time = 0; time < 2; ++time) {
    const LoadedTable table = Must(LoadWithin(kInBlocks, path));
    ExpectSameTable(table, expected);
    EXPECT_EQ(table.train.block_rows, 8);
  }
}

TEST_F(LargeTable, GathersRowsOfMoreBlocksThanItKeeps) {
  std::vector<int64_t> rows = RowList(500).ToVector();
  Random(RandomUse::kRowOrder, {1}).Shuffle(rows);
  std::vector<float> expected(rows.size() * 4);
  std::vector<float> inputs(expected.size());
  Must(LoadWithin({}, small_csv)).train.examples->Gather(0, rows, expected.data());
  for (const TableBudget& budget : {kInBlocks, {.large_input_bytes = 100, .block_bytes = 8}}) {
    const LoadedTable table = Must(LoadWithin(budget, small_csv));
    ASSERT_GT(table.train.block_rows, 0);
    table.train.examples->Gather(0, rows, inputs.data());
    EXPECT_EQ(inputs, expected);
  }
}

TEST_F(LargeTable, CorrectsThousandsInChunksOnDisk) {
  std::string text = "a;y\n";
  std::vector<float> expected;
  for (int row = 0; row < kManyRows; ++row) {
    absl::StrAppend(&text, row % 9 + 1, row % 2 == 0 ? ".250" : "", ";1\n");
    expected.push_back(static_cast<float>(row % 2 == 0 ? (row % 9 + 1) * 1000 + 250 : row % 9 + 1));
  }
  expected.push_back(0.5);
  const std::string path = ScratchFile("t.csv", text + "0,5;1\n");
  EXPECT_EQ(Inputs(*Must(LoadWithin(kMapped, path, "loss: MSE data {label: 'y'}")).train.examples),
            expected);
}

TEST_F(LargeTable, NamesTheLineOfALateFault) {
  const std::string path = ScratchFile("t.csv", MixedCsv(kManyRows) + "\n\n1,2,p,1\n1,2,p,\n");
  EXPECT_THAT(
      LoadWithin(kInBlocks, path),
      FailsWith(absl::StrCat("line ", kManyRows + 5, ", column \"y\": the label is blank")));
  EXPECT_THAT(Cached(".rows"), testing::IsEmpty());
}

TEST_F(LargeTable, IsEncodedOnceForAllWhoAskAtOnce) {
  const auto load = [&] { return Must(LoadWithin(kInBlocks, small_csv)); };
  auto other = std::async(std::launch::async, load);
  const LoadedTable first = load();
  ExpectSameTable(other.get(), first);
  ASSERT_EQ(Cached(".rows").size(), 1);
  // A file that was written again would not have this second name.
  fs::create_hard_link(Cached(".rows")[0], scratch / "link");
  ExpectSameTable(load(), first);
  EXPECT_EQ(fs::hard_link_count(scratch / "link"), 2);
  EXPECT_EQ(fs::status(Cache()).permissions(), fs::perms::owner_all);
}

TEST_F(LargeTable, IsEncodedAgainForOtherSettingsOrAnotherFileOfTheSameSizeAndTime) {
  const uint32_t before = Must(LoadWithin(kInBlocks, small_csv)).train.crc32c;
  const std::string unscaled = "loss: CROSS_ENTROPY data {label: 'y'}";
  ExpectSameTable(Must(LoadWithin(kInBlocks, small_csv, unscaled)),
                  Must(LoadWithin({}, small_csv, unscaled)));

  std::string text = MixedCsv(500);
  text[text.size() - 2] = '0';
  const std::string other = ScratchFile("t.csv", text);
  fs::last_write_time(other, fs::last_write_time(small_csv));
  fs::rename(other, small_csv);
  EXPECT_NE(Must(LoadWithin(kInBlocks, small_csv)).train.crc32c, before);
}

TEST_F(LargeTable, DamageToTheCacheIsRepaired) {
  const LoadedTable expected = Must(LoadWithin({}, small_csv));
  ExpectSameTable(Must(LoadWithin(kInBlocks, small_csv)), expected);
  for (const char* extension : {".rows", ""}) {
    ASSERT_THAT(Cached(extension), testing::Not(testing::IsEmpty()));
    for (const fs::path& file : Cached(extension)) {
      std::fstream(file, std::ios::in | std::ios::out).seekp(-3, std::ios::end) << '~';
      ExpectSameTable(Must(LoadWithin(kInBlocks, small_csv)), expected);
    }
  }
}

TEST_F(LargeTable, AFileThatIsCutShortUnderAJobIsReported) {
  const LoadedTable table = Must(LoadWithin(kInBlocks, small_csv));
  EXPECT_THAT(table.train.examples->CheckUnchanged({}), IsOk());
  fs::resize_file(Cached(".rows").at(0), 100);
  Inputs(*table.train.examples);
  EXPECT_THAT(table.train.examples->CheckUnchanged({}), FailsWith("it was cut short"));
}

TEST_F(LargeTable, StaysOutOfTheCacheIfItIsPrivateOrTheCacheIsNot) {
  const std::string at_site = "loss: MSE data {label: 'y' exclude: 't' private {name: 'rows'}}";
  EXPECT_GT(Must(LoadWithin(kInBlocks, small_csv, at_site)).train.block_rows, 0);
  EXPECT_TRUE(fs::is_empty(scratch));

  fs::create_directory(Cache());
  fs::permissions(Cache(), fs::perms::all);
  ExpectSameTable(Must(LoadWithin(kInBlocks, small_csv)), Must(LoadWithin({}, small_csv)));
  EXPECT_TRUE(fs::is_empty(Cache()));
}

TEST_F(LargeTable, TheCacheKeepsToTheRoots) {
  ASSERT_THAT(LoadWithin(kInBlocks, small_csv), IsOk());
  ASSERT_THAT(KeepToRoots({.data = {scratch.string()}}), IsOk());
  EXPECT_THAT(LoadWithin(kInBlocks, small_csv), FailsWith("does not lead below"));
  ASSERT_THAT(KeepToRoots({}), IsOk());
}

TEST_F(LargeTable, EvictsOldEntriesThatNobodyHolds) {
  const auto add = [](const std::string& key, int days) {
    std::unique_ptr<CacheEntry> entry = Must(CacheEntry::Lock(key));
    EXPECT_THAT(entry->Write("name", key), IsOk());
    fs::last_write_time(fs::path(entry->AttachmentPath("name")).parent_path(),
                        fs::file_time_type::clock::now() - std::chrono::days(days));
    return entry;
  };
  add("old", 8);
  add("recent", 6);
  const auto held = add("held", 9);
  Must(CacheEntry::Lock("new"))->Evict(0);
  EXPECT_EQ(Must(CacheEntry::Lock("old"))->Read("name"), std::nullopt);
  EXPECT_EQ(Must(CacheEntry::Lock("recent"))->Read("name"), "recent");
  EXPECT_EQ(held->Read("name"), "held");
}

TEST_F(LargeTable, SaysWhenTheDiskIsTooSmall) {
  const v1::JobSpec spec = SpecOf(kScaled, {small_csv});
  const TablePlan plan{.request = {.paths = {small_csv}, .spec = &spec},
                       .columns = std::vector<ColumnRequest>(1000),
                       .rows = 1'000'000'000'000};
  Notices notices;
  EXPECT_THAT(ParseTables(plan, notices), FailsWith("MiB that are free in"));

  const std::string path = ScratchFile("t.csv", MixedCsv(kManyRows));
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const auto handler = signal(SIGXFSZ, SIG_IGN);
  // The first stops the cells, and the second the encoded rows.
  for (const rlim_t bytes : {100'000, 700'000}) {
    const rlimit small{bytes, usual.rlim_max};
    setrlimit(RLIMIT_FSIZE, &small);
    const absl::Status status = LoadWithin(kInBlocks, path).status();
    setrlimit(RLIMIT_FSIZE, &usual);
    EXPECT_THAT(status, FailsWith("($TMPDIR): cannot hold the table"));
    EXPECT_THAT(Cached(".rows"), testing::IsEmpty());
  }
  signal(SIGXFSZ, handler);
}

TEST_F(LargeTable, HoldsOutOtherRowsForAnotherSeed) {
  const std::string spec = "loss: MSE data {label: 'b' validation_fraction: 0.1}";
  const LoadedTable table = Must(LoadWithin(kInBlocks, small_csv, spec));
  const std::vector<float> held_out = Targets(*table.held_out.examples);
  ASSERT_EQ(held_out.size(), 50);
  for (int index = 0; index < 50; ++index) {
    EXPECT_EQ(static_cast<int>(held_out[index] - 1'000'000) / 10, index);
  }
  EXPECT_EQ(table.train.examples->rows(), 450);
  EXPECT_EQ(Targets(*Must(LoadWithin(kInBlocks, small_csv, spec)).held_out.examples), held_out);
  EXPECT_NE(Targets(*Must(LoadWithin(kInBlocks, small_csv, spec + " seed: 1")).held_out.examples),
            held_out);
}

TEST(Strata, SplitEveryCountOfRowsInTwoAscendingLists) {
  for (int64_t rows = 2; rows < 40; ++rows) {
    for (int64_t count = 1; count < rows; ++count) {
      const Strata strata(rows, count, Random(RandomUse::kHoldOut, {7}));
      std::vector<int64_t> all;
      for (const bool picked : {true, false}) {
        const RowList list(strata, picked);
        std::vector<int64_t> visited;
        for (const int64_t row : list) visited.push_back(row);
        ASSERT_EQ(visited, list.ToVector());
        ASSERT_TRUE(std::ranges::is_sorted(visited));
        all.insert(all.end(), visited.begin(), visited.end());
      }
      std::ranges::sort(all);
      ASSERT_EQ(all, RowList(rows).ToVector());
    }
  }
  const Strata huge(1'000'000'000'000, 400'000'000'000, Random(RandomUse::kHoldOut, {7}));
  EXPECT_GE(huge.Unpicked(599'999'999'999), huge.rows() - 2);
}

}  // namespace
}  // namespace muster
