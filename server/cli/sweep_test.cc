#include "server/cli/sweep.h"

#include <gmock/gmock.h>

namespace muster {
namespace {

using testing::ElementsAre;

TEST(ExpandSweeps, SplitsOnlyAtCommasOutsideOfValues) {
  const std::vector<std::string> sweeps = {R"(k={a: [1,2]}, "x\",y",it's,'p,q')"};
  EXPECT_THAT(ExpandSweeps(sweeps).value(),
              ElementsAre(ElementsAre("k={a: [1,2]}"), ElementsAre(R"(k="x\",y")"),
                          ElementsAre("k=it's"), ElementsAre("k='p,q'")));
}

}  // namespace
}  // namespace muster
