#include "worker/data/images/decode_queue.h"

#include <atomic>

#include <gmock/gmock.h>

namespace muster {
namespace {

using testing::ElementsAre;

TEST(DecodeQueue, GivesEachCallerItsOwnRowsWhateverWasPrefetched) {
  DecodeQueue queue({.image_bytes = 1,
                     .capacity = 5,
                     .threads = 3,
                     .callers_help = true,
                     .decode = [](int64_t row, Augmented epoch, uint8_t* pixel) {
                       *pixel = static_cast<uint8_t>(row + (100 * epoch.value_or(2)));
                       return absl::OkStatus();
                     }});
  std::vector<std::jthread> callers;
  callers.reserve(3);
  for (uint64_t caller = 0; caller < 3; ++caller) {
    callers.emplace_back([&queue, random = Random(RandomUse::kRow, {caller})]() mutable {
      const auto row = [&] { return static_cast<int64_t>(random.Below(9)); };
      for (int64_t step = 0; step < 500; ++step) {
        queue.Prefetch(std::vector{row(), row(), row()}, row() % 2);
        const std::vector rows = {row(), row()};
        std::vector<uint8_t> pixels(2);
        ASSERT_TRUE(queue.Take(rows, step % 2, nullptr, pixels.data()).ok());
        ASSERT_THAT(pixels,
                    ElementsAre(rows[0] + (100 * (step % 2)), rows[1] + (100 * (step % 2))));
      }
    });
  }
}

TEST(DecodeQueue, TriesAFailingStoreAgainOnlyWithPatience) {
  std::atomic<int> failures = 2;
  DecodeQueue queue({.image_bytes = 1,
                     .capacity = 5,
                     .threads = 1,
                     .callers_help = false,
                     .decode = [&](int64_t /*row*/, Augmented /*epoch*/, uint8_t* pixel) {
                       *pixel = 7;
                       return failures-- > 0 ? absl::UnavailableError("down") : absl::OkStatus();
                     }});
  const std::vector<int64_t> rows = {0};
  uint8_t pixel = 0;
  EXPECT_TRUE(absl::IsUnavailable(queue.Take(rows, 0, nullptr, &pixel)));
  EXPECT_TRUE(queue.Take(rows, 0, [](const absl::Status&) { return true; }, &pixel).ok());
  EXPECT_EQ(pixel, 7);
}

}  // namespace
}  // namespace muster
