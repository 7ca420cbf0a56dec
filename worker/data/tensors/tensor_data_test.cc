#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include <gmock/gmock.h>

#include "common/testing/scratch.h"
#include "common/testing/status_matchers.h"
#include "worker/data/testing/test_tables.h"

namespace muster {
namespace {

using testing::ElementsAre;

TestTensor Floats(const std::vector<int64_t>& shape, const std::vector<float>& values) {
  return TensorOf("F32", shape, values);
}

TEST(TensorData, ReadsEveryType) {
  const std::vector<std::pair<TestTensor, float>> cases = {
      {TensorOf<double>("F64", {2}, {1, -2.5}), -2.5},
      {TensorOf<float>("F32", {2}, {1, -2.5}), -2.5},
      {TensorOf<uint16_t>("F16", {2}, {0x3c00, 0xc100}), -2.5},
      {TensorOf<uint16_t>("BF16", {2}, {0x3f80, 0xc020}), -2.5},
      {TensorOf<int64_t>("I64", {2}, {1, -3}), -3},
      {TensorOf<int32_t>("I32", {2}, {1, -3}), -3},
      {TensorOf<int16_t>("I16", {2}, {1, -3}), -3},
      {TensorOf<int8_t>("I8", {2}, {1, -3}), -3},
      {TensorOf<uint64_t>("U64", {2}, {1, uint64_t{1} << 63}), 0x1p63},
      {TensorOf<uint32_t>("U32", {2}, {1, uint32_t{1} << 31}), 0x1p31},
      {TensorOf<uint16_t>("U16", {2}, {1, 65535}), 65535},
      {TensorOf<uint8_t>("U8", {2}, {1, 255}), 255},
      {TensorOf<uint8_t>("BOOL", {2}, {1, 0}), 0}};
  for (const auto& [tensor, second] : cases) {
    const JobData data = Must(Load("loss: MSE", {TensorFile(tensor, tensor)}));
    EXPECT_THAT(Inputs(data), ElementsAre(1, second)) << tensor.dtype;
    EXPECT_THAT(Targets(*data.train), ElementsAre(1, second)) << tensor.dtype;
  }
}

TEST(TensorData, GathersFlattenedRowsAcrossFiles) {
  const JobData data =
      Must(Load("loss: CROSS_ENTROPY",
                {TensorFile(Floats({2, 1, 2}, {1, 2, 3, 4}), TensorOf<int64_t>("I64", {2}, {0, 2})),
                 TensorFile(TensorOf<uint8_t>("U8", {1, 2}, {5, 6}), Floats({1, 1}, {1}))}));
  std::vector<float> inputs(6);
  data.train->Gather(0, std::vector<int64_t>{2, 0, 2}, inputs.data());
  EXPECT_THAT(inputs, ElementsAre(5, 6, 1, 2, 5, 6));
  EXPECT_THAT(Classes(*data.train), ElementsAre(0, 2, 1));
  EXPECT_THAT(data.rows_per_file, ElementsAre(2, 1));
  EXPECT_EQ(data.preprocessing.outputs(), 3);
  EXPECT_TRUE(data.preprocessing.features().empty());
}

TEST(TensorData, StandardizesEachInputAndOutput) {
  const JobData data =
      Must(Load("loss: MSE data {standardize: true}",
                {TensorFile(Floats({2, 2}, {1, 7, 5, 7}), Floats({2, 2}, {0, 30, 2, 10}))},
                {TensorFile(Floats({1, 2}, {9, 9}), Floats({1, 2}, {3, 50}))}));
  EXPECT_THAT(Inputs(data), ElementsAre(-1, 0, 1, 0));
  EXPECT_THAT(Targets(*data.train), ElementsAre(-1, 1, 1, -1));
  EXPECT_THAT(Inputs(*data.validation), ElementsAre(3, 2));
  EXPECT_THAT(Targets(*data.validation), ElementsAre(2, 3));
}

TEST(TensorData, RefusesBadFiles) {
  const TestTensor two = Floats({2}, {0, 1});
  const TestTensor wide = Floats({2, 2}, {0, 1, 1, 0});
  const std::string good = TensorFile(two, two);
  EXPECT_THAT(Load("loss: MSE", {TensorFile(two, Floats({1}, {0}))}),
              FailsWith("x has 2 rows, but y has 1"));
  EXPECT_THAT(Load("loss: MSE", {TensorFile(Floats({2, 0}, {}), two)}), FailsWith("no rows"));
  EXPECT_THAT(Load("loss: MSE", {TensorFile(TensorOf<double>("F64", {2}, {0, 1e300}), two)}),
              FailsWith("row 1 (from 0), element 0 of x: 1e+300 is not a finite float32"));
  EXPECT_THAT(Load("loss: MSE", {TensorFile(two, Floats({2}, {std::nanf(""), 0}))}),
              FailsWith("row 0 (from 0), element 0 of y: nan"));
  EXPECT_THAT(Load("loss: CROSS_ENTROPY", {TensorFile(two, wide)}), FailsWith("save it as [rows]"));
  EXPECT_THAT(Load("loss: CROSS_ENTROPY", {good}, {TensorFile(two, Floats({2}, {0, 2}))}),
              FailsWith("row 1 (from 0), element 0 of y: the label 2 is out of range"));
  EXPECT_THAT(Load("loss: MSE", {good, TensorFile(wide, two)}), FailsWith("the same shape"));
  EXPECT_THAT(Load("loss: MSE", {good}, {TensorFile(wide, two)}), FailsWith("x has 2 values"));
  EXPECT_THAT(Load("loss: MSE", {good}, {TensorFile(two, wide)}), FailsWith("y has 2 values"));
  EXPECT_THAT(Load("loss: MSE data {label: 'y'}", {good}), FailsWith("data.label: is for tables"));
  EXPECT_THAT(Load("loss: MSE", {good}, {ScratchFile("t.csv", "a,y\n1,2\n")}),
              FailsWith("either tables or safetensors"));
}

}  // namespace
}  // namespace muster
