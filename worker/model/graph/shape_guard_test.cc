#include "worker/model/graph/shape_guard.h"

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace muster {
namespace {

using testing::HasSubstr;

absl::StatusOr<ShapeGuard> Parse(std::string_view code) {
  return ShapeGuard::Parse(code, std::vector<std::string>{"x", "args_0_k"});
}

absl::Status Check(std::string_view code) {
  return Parse(code).value().Check(std::vector<std::vector<int64_t>>{{4, 19, 6}, {4, 9}});
}

TEST(ShapeGuard, ComputesAsPythonDoes) {
  for (const auto& [code, value] : std::vector<std::pair<std::string, int>>{
           {"L['X'].size()[1] % 4", 3},
           {"L['x'].size()[1] // 2", 9},
           {"(-1)*L['x'].size()[1] // 2", -10},
           {"-7 % 4", 1},
           {"-2 ** 2", -4},
           {"2 ** 3 ** 2", 512},
           {"10 - 3 - 2 + 4*2", 13},
           {"L['x'].stride()[0] + L['x'].stride()[2] + L['x'].storage_offset()", 115},
           {"max(3, L['args'][0]['k'].size()[1], 5)*min(2, 7)", 18},
           {"math.ceil(L['x'].size()[1] / 4) + math.trunc(torch.sym_float(7)*0.5)", 8},
           {"round(2.5)", 2},
           {"(not 1 == 2 and 3 < 2 or 5 >= 5)", 1}}) {
    EXPECT_TRUE(Check(absl::StrCat(code, " == ", value)).ok()) << code;
    EXPECT_FALSE(Check(absl::StrCat(code, " == ", value + 1)).ok()) << code;
  }
}

TEST(ShapeGuard, NamesTheConditionAndTheShape) {
  EXPECT_THAT(Check("(L['x'].size()[1] % 4) == 0").message(),
              HasSubstr("(L['x'].size()[1] % 4) == 0, but x has the shape [4, 19, 6];"));
  EXPECT_FALSE(Check("L['x'].size()[3] != 1").ok());
}

TEST(ShapeGuard, RefusesWhatItCannotCheck) {
  for (const std::string& code :
       std::vector<std::string>{"", "1 +", "(1", "1 < 2 < 3", "L['y'].size()[0] > 1",
                                "L['x'].dtype == 1", "open(1)", "floor(1, 2)", "L['x'].size()[-1]",
                                std::string(100'000, '('), std::string(100'000, '-') + "1"}) {
    EXPECT_THAT(Parse(code).status().message(), HasSubstr("cannot check")) << code.substr(0, 20);
  }
}

}  // namespace
}  // namespace muster
