// What the fuzzer has found, cut down.
#include <gmock/gmock.h>

#include "common/testing/status_matchers.h"
#include "worker/model/archive/program.h"

namespace muster {
namespace {

TEST(Findings, AFloatIsNotCastToAnInteger) {
  EXPECT_THAT(ReadProgram(R"({"schema_version": {"major": 1e308}})", {}),
              FailsWith("expected an integer"));
  constexpr const char* kIndex = R"({"config": {"w": {"use_pickle": false, "path_name": "w",
      "tensor_meta": {"storage_offset": {"as_int": 1e30}}}}})";
  StoredTensors tensors;
  EXPECT_THAT(ReadTensorIndex(kIndex, "", tensors), FailsWith("expected an integer"));
}

}  // namespace
}  // namespace muster
