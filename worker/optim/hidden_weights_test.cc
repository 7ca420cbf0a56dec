#include "worker/optim/hidden_weights.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace muster {
namespace {

// Builds a graph whose first values are matrices.
class HiddenWeights : public testing::Test {
 protected:
  HiddenWeights() {
    for (int index = 0; index < kMatrices; ++index) {
      graph.tensors.push_back({.shape = {4, 4}});
      graph.AddValue();
    }
    input = graph.AddValue();
  }

  int Call(const std::string& op, std::initializer_list<int> operands) {
    Node& node = graph.nodes.emplace_back(Node{.op = op, .results = {{graph.AddValue()}}});
    for (const int operand : operands) node.arguments.push_back(Argument::Of(operand));
    return node.results[0][0];
  }

  static constexpr int kMatrices = 4;
  Graph graph;
  int input = 0;
};

TEST_F(HiddenWeights, LeaveOutATiedEmbeddingAndWhatIsAdded) {
  int value = Call("embedding", {0, input});
  value = Call("add", {value, Call("linear", {value, 1})});
  value = Call("add", {value, Call("matmul", {value, Call("t", {2})})});
  Call("add", {Call("linear", {value, 0}), 3});
  EXPECT_THAT(FindHiddenWeights(graph), testing::ElementsAre(false, true, true, false));
}

TEST_F(HiddenWeights, LeaveOutEveryHead) {
  const int body = Call("relu", {Call("linear", {input, 0})});
  Call("add", {Call("add", {Call("linear", {body, 1}), Call("linear", {body, 2})}), 3});
  EXPECT_THAT(FindHiddenWeights(graph), testing::ElementsAre(true, false, false, false));
}

TEST_F(HiddenWeights, HaveTheLastAdapterBeforeAFrozenHeadOfAnyKind) {
  graph.tensors[2].role = TensorRole::kFixed;
  Call("einsum", {Call("linear", {Call("linear", {input, 0}), 1}), Call("to", {2})});
  EXPECT_THAT(FindHiddenWeights(graph), testing::ElementsAre(true, true, false, false));
}

}  // namespace

}  // namespace muster
