#include <string>
#include <string_view>

#include <gmock/gmock.h>

#include "common/testing/scratch.h"
#include "common/testing/status_matchers.h"
#include "worker/data/testing/test_tables.h"

namespace muster {
namespace {

using testing::ElementsAre;

absl::StatusOr<JobData> LoadFor(const ModelNeeds& needs, const std::string& spec,
                                std::string_view text) {
  return Load(spec, {ScratchFile("t.csv", text)}, {}, &needs);
}

constexpr const char* kClasses = "loss: CROSS_ENTROPY data {label: 'y'}";

TEST(TableModel, ReshapesTheFeaturesAndTakesTheModelsClasses) {
  const ModelNeeds needs{.inputs = {{.name = "image", .shape = Fixed({1, 2, 2})}},
                         .output = Fixed({3})};
  const JobData data = Must(LoadFor(needs, kClasses, "a,b,c,d,y\n1,2,3,4,1\n5,6,7,9,0\n"));
  EXPECT_THAT(data.train->fields()[0].shape, ElementsAre(1, 2, 2));
  EXPECT_THAT(Inputs(data), ElementsAre(1, 2, 3, 4, 5, 6, 7, 9));
  EXPECT_THAT(Classes(*data.train), ElementsAre(1, 0));
  EXPECT_EQ(data.preprocessing.outputs(), 3);
  EXPECT_TRUE(Must(LoadFor(needs, kClasses, "a,b,c,d,y\n1,2,3,4,-100\n")).has_ignored_labels);
  EXPECT_THAT(LoadFor(needs, kClasses, "a,b,c,d,y\n1,2,3,4,3\n"),
              FailsWith("line 2, column \"y\": 3 is not one of the model's 3 classes"));
  EXPECT_THAT(LoadFor(needs, kClasses, "a,y\np,k\nq,l\nr,m\ns,n\n"),
              FailsWith("has 4 classes, but the model has 3"));
  EXPECT_THAT(LoadFor(needs, kClasses, "a,t,y\n1,p,0\n2,q,1\n"),
              FailsWith("give 3 values in a row (categories are one-hot encoded: \"t\" gives 2), "
                        "but the model's image takes [rows, 1, 2, 2]"));
  EXPECT_THAT(LoadFor(needs, "loss: MSE data {label: 'y'}", "a,b,c,d,y\n1,2,3,4,3\n"),
              FailsWith("the model's output is [rows, 3]"));
}

TEST(TableModel, GivesAnIntegerInputOnlyWholeNumbers) {
  ModelNeeds needs{
      .inputs = {{.name = "ids", .kind = InputKind::kInteger, .shape = {{}}, .entries = 5}},
      .output = Fixed({2})};
  EXPECT_THAT(IntegersOf(*Must(LoadFor(needs, kClasses, "a,b,y\n4,0,1\n")).train, 0),
              ElementsAre(4, 0));
  EXPECT_THAT(LoadFor(needs, kClasses, "a,y\n5,1\n"), FailsWith("column \"a\": 5 is not among"));
  EXPECT_THAT(LoadFor(needs, kClasses, "a,y\n1.5,1\n"), FailsWith("1.5 is not among"));
  EXPECT_THAT(LoadFor(needs, kClasses, "a,y\n1,1\n,0\n"), FailsWith("is blank"));
  EXPECT_THAT(LoadFor(needs, kClasses, "a,y\np,1\n"), FailsWith("holds categories"));
  EXPECT_THAT(LoadFor(needs, "loss: MSE data {label: 'y' standardize: true}", "a,y\n1,1\n"),
              FailsWith("data.standardize"));
  needs.inputs[0].entries = 0;
  EXPECT_THAT(LoadFor(needs, kClasses, "a,y\n16777217,1\n"), FailsWith("use safetensors"));
}

TEST(TableModel, FeedsAModelThatComputesItsLoss) {
  ModelNeeds needs{.inputs = {{.name = "x", .shape = Fixed({1})}}};
  const std::string labelled = "loss: MODEL data {label: 'y'}";
  const std::string text = "a,y\n1,dog\n2,cat\n";
  EXPECT_THAT(Inputs(Must(LoadFor(needs, "loss: MODEL data {exclude: 'y'}", text))),
              ElementsAre(1, 2));
  EXPECT_THAT(LoadFor(needs, labelled, text), FailsWith("has none for the label"));
  needs.inputs.push_back({.name = "target", .kind = InputKind::kInteger, .classes = 2});
  EXPECT_THAT(Classes(*Must(LoadFor(needs, labelled, text)).train), ElementsAre(1, 0));
  EXPECT_THAT(LoadFor(needs, kClasses, text), FailsWith("a table feeds one input"));
}

}  // namespace
}  // namespace muster
