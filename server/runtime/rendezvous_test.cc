#include "server/runtime/rendezvous.h"

#include "common/testing/status_matchers.h"

namespace muster {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class AllGatherTest : public testing::Test {
 protected:
  AllGatherTest() { rendezvous.Open("job", 1); }

  void Give(const std::string& key, int index, int count, const std::string& value) {
    protocol::v1::AllGatherRequest request;
    request.mutable_key()->set_job_uid("job");
    request.mutable_key()->set_generation(1);
    request.mutable_key()->set_name(key);
    request.set_index(index);
    request.set_count(count);
    request.set_value(value);
    rendezvous.AllGather(request, [this](const auto& answer) { answers.push_back(answer); });
  }

  std::vector<std::string> LatestValues() const {
    protocol::v1::AllGatherResponse response;
    EXPECT_TRUE(response.ParseFromString(*Must(answers.back())));
    return {response.values().begin(), response.values().end()};
  }

  Rendezvous rendezvous;
  std::vector<absl::StatusOr<Rendezvous::Gathered>> answers;
};

TEST_F(AllGatherTest, AnswersAllWithOneBufferWhenTheLastHasCome) {
  Give("key", 2, 3, "c");
  Give("key", 0, 3, "");
  Give("key", 0, 3, "");
  Give("another", 1, 3, "x");
  EXPECT_THAT(answers, IsEmpty());
  Give("key", 1, 3, "b");
  Give("key", 2, 3, "c");
  ASSERT_EQ(answers.size(), 5);
  EXPECT_THAT(LatestValues(), ElementsAre("", "b", "c"));
  for (const auto& answer : answers) EXPECT_EQ(Must(answer), Must(answers[0]));
}

TEST_F(AllGatherTest, SendsEqualValuesOnce) {
  for (int index = 0; index < 3; ++index) Give("key", index, 3, "same");
  ASSERT_EQ(answers.size(), 3);
  EXPECT_THAT(LatestValues(), ElementsAre("same"));
}

TEST_F(AllGatherTest, ARefusedCallChangesNothing) {
  Give("key", 0, 2, "a");
  Give("key", 0, 2, "not a");
  Give("key", 1, 3, "b");
  Give("key", 2, 2, "b");
  Give("key", -1, 2, "b");
  Give("key", 1, 2, std::string(2 << 20, 'b'));
  EXPECT_THAT(answers, ElementsAre(FailsWith("in use"), FailsWith("in use"), FailsWith("index: 2"),
                                   FailsWith("index: -1"), FailsWith("may have")));
  Give("key", 1, 2, "b");
  EXPECT_THAT(LatestValues(), ElementsAre("a", "b"));
}

TEST_F(AllGatherTest, RefusesMoreThanAMessageCanHold) {
  for (int index = 0; index <= 64; ++index) Give("key", index, 100, std::string(1 << 19, 'x'));
  EXPECT_THAT(answers, ElementsAre(FailsWith("bytes together")));
}

TEST_F(AllGatherTest, TheEndOfTheGenerationFailsThoseWhoWaitAndThoseWhoComeLate) {
  Give("key", 0, 2, "a");
  rendezvous.Open("job", 2);
  Give("key", 1, 2, "b");
  EXPECT_THAT(answers, ElementsAre(FailsWith("1 is over"), FailsWith("1 is over")));
}

}  // namespace
}  // namespace muster
