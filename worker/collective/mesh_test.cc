// Workers of different releases share a job only as long as these messages stay as they are.
#include "worker/collective/mesh.h"

#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>

namespace muster {
namespace {

using testing::ElementsAre;

constexpr int64_t kMiB = 1 << 20;

// The sizes in bytes of what worker 0 sends to worker 1, in order.
class NotingLinks final : public Links {
 public:
  explicit NotingLinks(std::vector<int64_t>* sizes) : sizes_(sizes) {}

  absl::Status Start(std::span<const Message> sends,
                     std::span<const Message> /*receives*/) override {
    for (const auto& [peer, values] : sends) {
      if (peer == 1 && values.numel() > 0) sizes_->push_back(static_cast<int64_t>(values.nbytes()));
    }
    return absl::OkStatus();
  }
  absl::Status Finish() override { return absl::OkStatus(); }

 private:
  std::vector<int64_t>* sizes_;
};

std::vector<int64_t> MessagesOfASum(int workers, int64_t bytes) {
  std::vector<int64_t> sizes;
  Mesh mesh(std::make_unique<NotingLinks>(&sizes), /*worker=*/0, workers);
  EXPECT_TRUE(mesh.ReduceInParts(at::zeros({bytes / 4}), ReduceOp::kSum).ok());
  return sizes;
}

TEST(Mesh, ASmallSumGoesWholeToEveryPeer) {
  EXPECT_THAT(MessagesOfASum(3, kMiB / 8), ElementsAre(kMiB / 8));
}

TEST(Mesh, ALargerSumIsScatteredInCacheLinesAndGathered) {
  EXPECT_THAT(MessagesOfASum(3, kMiB / 8 + 64), ElementsAre(43'712, 43'712));
  EXPECT_THAT(MessagesOfASum(3, 9 * kMiB + 64), ElementsAre(kMiB, kMiB, kMiB, 3 * kMiB + 64));
}

TEST(Mesh, TwoWorkersSwapEverythingInMebibytes) {
  EXPECT_THAT(MessagesOfASum(2, 5 * kMiB + 4), ElementsAre(kMiB, kMiB, kMiB, kMiB, kMiB, 4));
}

}  // namespace
}  // namespace muster
