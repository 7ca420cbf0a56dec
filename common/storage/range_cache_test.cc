#include "common/storage/range_cache.h"

#include <atomic>
#include <fstream>
#include <latch>

#include <gmock/gmock.h>

#include "common/base/random.h"
#include "common/base/status.h"
#include "common/storage/files.h"
#include "common/storage/in_parallel.h"
#include "common/testing/scratch.h"
#include "common/testing/status_matchers.h"

namespace muster::ranges {
namespace {

using testing::ElementsAre;
using testing::Pointee;

// Its byte at an offset follows from the offset and `salt`.
struct FakeObject final : RangeSource {
  explicit FakeObject(int own_salt = 0) : salt(own_salt) {}

  std::string Content(int64_t offset, int64_t size) const {
    std::string bytes;
    for (int64_t at = offset; at < offset + size; ++at) bytes += static_cast<char>(at * 7 + salt);
    return bytes;
  }

  absl::StatusOr<std::string> Read(int64_t offset, int64_t size) const override {
    ++requests;
    hangs.wait(true);
    if (failure != absl::StatusCode::kOk) return absl::Status(failure, "the fake fails");
    bytes_read += size;
    return Content(offset, size);
  }

  int salt;
  std::atomic<bool> hangs = false;
  std::atomic<absl::StatusCode> failure = absl::StatusCode::kOk;
  mutable std::atomic<int> requests = 0;
  mutable std::atomic<int64_t> bytes_read = 0;
};

class RangeCacheTest : public testing::Test {
 protected:
  absl::StatusOr<std::vector<RangeCache::Bytes>> Read(int64_t offset,
                                                      const Patience& patience = nullptr) {
    return cache.Read(std::vector<ByteRange>{{object, offset, 100}}, patience);
  }

  std::shared_ptr<FakeObject> object = std::make_shared<FakeObject>();
  RangeCache cache{3 * (100 + RangeCache::kOverheadBytes)};
};

TEST_F(RangeCacheTest, JoinsRangesThatTouchAndFetchesNoOtherByte) {
  const std::vector<ByteRange> ranges = {{object, 10, 11}, {object, 50, 5}, {object, 0, 11}};
  cache.Prefetch(ranges);
  EXPECT_THAT(Must(cache.Read(ranges, nullptr)),
              ElementsAre(Pointee(object->Content(10, 11)), Pointee(object->Content(50, 5)),
                          Pointee(object->Content(0, 11))));
  EXPECT_EQ(object->requests, 2);
  EXPECT_EQ(object->bytes_read, 26);
}

TEST_F(RangeCacheTest, DropsWhatWasAskedForLongestAgo) {
  for (const int64_t offset : {0, 200, 400, 0, 600, 0, 400}) ASSERT_THAT(Read(offset), IsOk());
  EXPECT_EQ(object->requests, 4);
  ASSERT_THAT(Read(200), IsOk());
  EXPECT_EQ(object->requests, 5);
}

TEST_F(RangeCacheTest, WaitsOutAnOutageForAsLongAsItMay) {
  object->failure = absl::StatusCode::kUnavailable;
  EXPECT_TRUE(absl::IsUnavailable(Read(0).status()));
  EXPECT_THAT(Read(0, [](const absl::Status& trouble) { return trouble.ok(); }),
              FailsWith("the fake fails"));
  int failures = 0;
  const auto mend = [&](const absl::Status& trouble) {
    if (!trouble.ok() && ++failures == 2) object->failure = absl::StatusCode::kOk;
    return true;
  };
  EXPECT_THAT(Must(Read(0, mend)), ElementsAre(Pointee(object->Content(0, 100))));
  EXPECT_GE(failures, 2);
}

TEST_F(RangeCacheTest, DoesNotWaitForAVersionThatIsGone) {
  object->failure = absl::StatusCode::kFailedPrecondition;
  EXPECT_TRUE(absl::IsFailedPrecondition(Read(0, [](const auto&) { return true; }).status()));
  EXPECT_EQ(cache.bytes(), 0);
}

TEST_F(RangeCacheTest, NeitherAReadNorTheCacheMustOutlastARequestThatHangs) {
  object->hangs = true;
  EXPECT_THAT(RangeCache(1000).Read(std::vector<ByteRange>{{object, 0, 1}},
                                    [&](const auto&) { return object->requests == 0; }),
              FailsWith("stopped waiting"));
  object->hangs = false;
  object->hangs.notify_all();
}

TEST(RangeCache, GivesManyThreadsTheRightBytesWithinItsBound) {
  constexpr int64_t kBound = 5000;
  RangeCache cache(kBound);
  const std::vector objects = {std::make_shared<FakeObject>(1), std::make_shared<FakeObject>(2)};
  const auto read_at_random = [&](size_t thread) -> absl::Status {
    Random random(RandomUse::kPass, {thread});
    for (int turn = 0; turn < 50; ++turn) {
      // Some of these lists are larger than the cache.
      std::vector<ByteRange> ranges(1 + random.Below(30));
      for (ByteRange& range : ranges) {
        range = {objects[random.Below(2)], static_cast<int64_t>(10 * random.Below(40)),
                 static_cast<int64_t>(10 + random.Below(3))};
      }
      cache.Prefetch(std::span(ranges).first(ranges.size() / 2));
      MUSTER_ASSIGN_OR_RETURN(const auto found, cache.Read(ranges, nullptr));
      EXPECT_LE(cache.bytes(), kBound);
      for (size_t index = 0; const auto& [source, offset, size] : ranges) {
        EXPECT_EQ(*found[index++], Must(source->Read(offset, size)));
      }
    }
    return absl::OkStatus();
  };
  EXPECT_THAT(InParallel(4, read_at_random), IsOk());
}

TEST(PinnedFile, ReadsOnlyItsOwnVersion) {
  const std::string path = ScratchFile("file", "abcdef");
  const auto file = Must(PinnedFile::Pin(path));
  EXPECT_EQ(Must(file->Read(2, 3)), "cde");
  std::ofstream(path) << "ABCDEFG";
  EXPECT_THAT(file->Read(2, 3), FailsWith("was changed while the job read it"));
  ASSERT_THAT(Remove(path), IsOk());
  EXPECT_THAT(file->Read(2, 3), FailsWith("was removed while the job read it"));
  EXPECT_THAT(PinnedFile::Pin(path), FailsWith("no such file"));
}

TEST(InParallel, RunsRequestsAtOnceAndReturnsTheFirstErrorInOrder) {
  std::latch all_started(kRequestsAtOnce);
  EXPECT_THAT(InParallel(kRequestsAtOnce,
                         [&](size_t index) {
                           all_started.arrive_and_wait();
                           return index < 5 ? absl::OkStatus() : Invalid("<", index, ">");
                         }),
              FailsWith("<5>"));
}

}  // namespace
}  // namespace muster::ranges
