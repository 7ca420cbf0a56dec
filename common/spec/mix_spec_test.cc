#include <string>

#include <gmock/gmock.h>

#include "common/spec/job_spec.h"
#include "common/testing/spec_matchers.h"
#include "common/testing/status_matchers.h"

namespace muster {
namespace {

absl::StatusOr<v1::JobSpec> ResolveMix(const std::string& more,
                                       const std::string& source = "train: '/b' weight: 3") {
  v1::JobSpec spec = SpecOf("name: 'a' model { linear {} } loss: MSE output: '/out'" +
                            ("data { mix { train: '/a' weight: 0 } mix {" + source + "} }"));
  spec.MergeFrom(SpecOf(more));
  return ResolveSpec(spec);
}

TEST(MixSpec, GoesWithEveryKindOfStrategy) {
  for (const char* more : {"", "strategy { sharded {} }", "strategy { diloco {} }",
                           "ordering { sequential {} } data { validation_fraction: 0.1 }"}) {
    EXPECT_THAT(ResolveMix(more), IsOk()) << more;
  }
}

TEST(MixSpec, NamesTheSourceThatIsWrong) {
  EXPECT_THAT(ResolveMix("", "weight: 1"), FailsWith("data.mix.1.train: is required"));
  EXPECT_THAT(ResolveMix("", "train: '/b'"), FailsWith("data.mix.1.weight: is required"));
  EXPECT_THAT(ResolveMix("", "train: '/b' weight: -1"), FailsWith("data.mix.1.weight: -1"));
  EXPECT_THAT(ResolveMix("", "train: '/b' weight: nan"), FailsWith("weight"));
  EXPECT_THAT(ResolveMix("", "train: '/b' weight: 0"), FailsWith("every weight is 0"));
  EXPECT_THAT(ResolveMix("", "train: '~/b' weight: 1"), FailsWith("data.mix.1.train: \"~/b\""));
}

TEST(MixSpec, RefusesWhatAMixRulesOut) {
  EXPECT_THAT(ResolveMix("data { train: '/c' }"), FailsWith("takes the place of data.train"));
  EXPECT_THAT(ResolveMix("data { private { name: 'rows' sites: 's' } }"),
              FailsWith("data.mix: cannot be used with data.private"));
  EXPECT_THAT(ResolveMix("data { partition_by_file: true }"),
              FailsWith("data.partition_by_file: cannot be used with data.mix"));
  EXPECT_THAT(ResolveMix("ordering { grab {} }"), FailsWith("ordering: a balancing ordering"));
  EXPECT_THAT(ResolveMix("record_order: true"), FailsWith("record_order: writes"));
}

TEST(MixSpec, PathsStartAtTheJobFile) {
  v1::JobSpec spec = SpecOf("data { mix { train: 'web/' } mix { train: ['s3://b/c/', '../d'] } }");
  ResolvePaths("/jobs/one", spec);
  EXPECT_THAT(spec.data().mix(0).train(), testing::ElementsAre("/jobs/one/web"));
  EXPECT_THAT(spec.data().mix(1).train(), testing::ElementsAre("s3://b/c", "/jobs/d"));
}

}  // namespace
}  // namespace muster
