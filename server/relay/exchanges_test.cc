#include "server/relay/exchanges.h"

#include <gmock/gmock.h>

#include "common/protocol/wire_format.h"
#include "common/testing/status_matchers.h"

namespace muster {
namespace {

using protocol::v1::Call;

class ExchangesTest : public testing::Test {
 protected:
  static Call CallOf(int rank, int64_t count = 2, int64_t number = 0) {
    Call call;
    call.set_job_uid("job");
    call.set_generation(1);
    call.set_number(number);
    call.set_rank(rank);
    call.set_kind(Call::SUM_FLOATS);
    call.set_count(count);
    return call;
  }

  static std::string Bytes(const std::vector<float>& values) {
    return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
  }

  Exchange::Waiter Waiter() {
    return [this](const absl::Status& status) { released.push_back(status); };
  }

  int members = 3;
  int64_t generation = 1;
  Exchanges exchanges{
      [this](const std::string&, int64_t asked) { return asked == generation ? members : 0; }};
  std::vector<absl::Status> released;
};

TEST_F(ExchangesTest, HoldsOneSumForAnyNumberOfMembers) {
  members = 500;
  std::shared_ptr<Exchange> exchange;
  for (int rank = 0; rank < members; ++rank) {
    EXPECT_TRUE(released.empty());
    exchange = Must(exchanges.Join(CallOf(rank)));
    // In floats, the ones would vanish beside the first value.
    const float large = rank == 0 ? 1e8F : (rank == members - 1 ? -1e8F : 1);
    ASSERT_THAT(exchange->Add(0, Bytes({large, 2})), IsOk());
    exchange->Arrive(Waiter());
    EXPECT_EQ(exchange->held_bytes(), 2 * sizeof(double));
  }
  EXPECT_THAT(released, testing::AllOf(testing::SizeIs(members), testing::Each(IsOk())));
  protocol::v1::ExchangeResponse response;
  ASSERT_THAT(exchange->Read(0, 7, response), IsOk());
  EXPECT_EQ(response.piece(), Bytes({498, 1000}));
}

TEST_F(ExchangesTest, RefusesWhatDoesNotFit) {
  const auto exchange = Must(exchanges.Join(CallOf(0)));
  EXPECT_THAT(exchanges.Join(CallOf(0)), FailsWith("rank 0 is taken"));
  EXPECT_THAT(exchanges.Join(CallOf(3)), FailsWith("not in the generation"));
  EXPECT_THAT(exchanges.Join(CallOf(1, 3)), FailsWith("disagree"));
  EXPECT_THAT(exchanges.Join(CallOf(1, wire::kCallValues + 1, 1)), FailsWith("at most"));
  EXPECT_THAT(exchange->Add(0, Bytes({1})), FailsWith("cannot have 4 bytes"));
  EXPECT_THAT(exchange->Add(1, Bytes({1, 2})), FailsWith("piece 1"));
}

TEST_F(ExchangesTest, FreesWhatAVanishedWorkerStillHolds) {
  const auto old = Must(exchanges.Join(CallOf(0)));
  old->Arrive(Waiter());
  generation = 2;
  EXPECT_THAT(exchanges.Join(CallOf(1)), FailsWith("generation 1 is over"));
  EXPECT_THAT(released, testing::ElementsAre(FailsWith("is over")));
  EXPECT_EQ(old->held_bytes(), 0);
}

TEST_F(ExchangesTest, KeepsTwoCallsOfAGenerationAtMost) {
  const auto first = Must(exchanges.Join(CallOf(0, 2, 0)));
  const auto second = Must(exchanges.Join(CallOf(0, 2, 1)));
  EXPECT_GT(first->held_bytes(), 0);
  const auto third = Must(exchanges.Join(CallOf(0, 2, 2)));
  EXPECT_EQ(first->held_bytes(), 0);
  EXPECT_GT(second->held_bytes(), 0);
}

}  // namespace
}  // namespace muster
