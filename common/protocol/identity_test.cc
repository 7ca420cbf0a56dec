#include "common/protocol/identity.h"

#include "common/testing/status_matchers.h"

namespace muster {
namespace {

absl::Status Resumes(const char* own_model, const char* saved_model) {
  stored::v1::Identity own;
  own.set_model(own_model);
  stored::v1::Identity saved;
  saved.set_model(saved_model);
  return CheckSameRun(AsPreciseAs(own, saved), "the job", saved, "the checkpoint");
}

TEST(Identity, ComparesSettingsOnlyIfTheCheckpointHasThem) {
  const char* own = "graph 1 and settings 876e84d5 with mse";
  EXPECT_THAT(Resumes(own, own), IsOk());
  EXPECT_THAT(Resumes(own, "graph 1 with mse"), IsOk());
  for (const char* other :
       {"graph 1 and settings 00000000 with mse", "graph 2 with mse", "graph 1 with model"}) {
    EXPECT_THAT(Resumes(own, other), FailsWith("the model differs")) << other;
  }
}

}  // namespace
}  // namespace muster
