#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include "common/base/random.h"
#include "common/testing/status_matchers.h"
#include "worker/data/testing/test_tables.h"

namespace muster {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

using Longs = std::vector<int64_t>;

InputNeed Sequence(const std::string& name, int64_t entries = 0) {
  return {.name = name,
          .kind = InputKind::kInteger,
          .shape = {{.most = 8, .symbol = "s"}},
          .entries = entries};
}

ModelNeeds Decoder() {
  return {.inputs = {Sequence("input_ids", 50)},
          .output = {{.symbol = "s"}, {.least = 40, .most = 40}}};
}

void UseLabels(LabelUse use, ModelNeeds& needs) {
  needs.find_label_use = [use](const LabelTrial& /*row*/) { return use; };
}

std::string Stream(const Longs& tokens) {
  return TensorFile({{"tokens", TensorOf("I64", {std::ssize(tokens)}, tokens)}});
}

// Random files, and the fields of their rows by the definition.
struct Corpus {
  std::vector<std::string> paths;
  std::vector<Longs> inputs, attention, next, own;
};

void AddFile(Random& random, size_t length, Corpus& corpus) {
  std::vector<uint16_t> tokens(2 + random.Below(30));
  std::vector<uint8_t> mask(tokens.size(), 1);
  for (uint16_t& token : tokens) token = random.Below(40);
  std::map<std::string, TestTensor> tensors = {
      {"tokens", TensorOf("U16", {std::ssize(tokens)}, tokens)}};
  if (random.Below(2) == 0) {
    for (size_t i = 2; i < mask.size(); ++i) mask[i] = random.Below(2);
    tensors["mask"] = TensorOf("BOOL", {std::ssize(mask)}, mask);
  }
  corpus.paths.push_back(TensorFile(tensors));
  const auto label = [&](size_t i) {
    return i < tokens.size() && mask[i] != 0 ? tokens[i] : kIgnoredLabel;
  };
  for (size_t start = 0; start + 1 < tokens.size(); start += length) {
    for (auto* field : {&corpus.inputs, &corpus.attention, &corpus.next, &corpus.own})
      field->emplace_back();
    for (size_t i = start; i < start + length; ++i) {
      corpus.inputs.back().push_back(i < tokens.size() ? tokens[i] : 0);
      corpus.attention.back().push_back(i < tokens.size() ? 1 : 0);
      corpus.next.back().push_back(label(i + 1));
      corpus.own.back().push_back(label(i));
    }
  }
}

TEST(TokenData, CutsRandomStreamsByTheDefinition) {
  for (uint64_t seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    Random random(RandomUse::kHoldOut, {seed});
    const size_t length = 2 + random.Below(7);
    Corpus corpus;
    for (uint64_t files = 1 + random.Below(3); files > 0; --files) AddFile(random, length, corpus);
    ModelNeeds needs = Decoder();
    needs.inputs.push_back(Sequence("attention_mask"));
    const bool has_own_loss = seed % 3 != 0;
    const bool shifts = seed % 3 == 2;
    if (has_own_loss) needs.inputs.push_back(Sequence("labels"));
    UseLabels({.shifts = shifts, .ignored = kIgnoredLabel}, needs);
    const bool holds_out = seed % 2 == 0 && corpus.inputs.size() > 3;
    const v1::JobSpec spec = SpecOf(absl::StrCat("loss: ", has_own_loss ? "MODEL" : "CROSS_ENTROPY",
                                                 " data {sequence_length: ", length,
                                                 holds_out ? " validation_fraction: 0.3}" : "}"),
                                    corpus.paths);
    const JobData data =
        Must(LoadJobData(spec, &needs, seed < 200 ? Streaming::kNone : Streaming::kAll));
    ASSERT_EQ(data.train->rows() + (holds_out ? data.validation->rows() : 0), corpus.inputs.size());
    const auto expected = [&](const std::vector<Longs>& rows) {
      Longs values;
      for (const int64_t row : data.source_rows.ToVector())
        values.insert(values.end(), rows[row].begin(), rows[row].end());
      return values;
    };
    const Longs labels = IntegersOf(*data.train, 2);
    EXPECT_EQ(IntegersOf(*data.train, 0), expected(corpus.inputs));
    EXPECT_EQ(IntegersOf(*data.train, 1), expected(corpus.attention));
    EXPECT_EQ(labels, expected(shifts ? corpus.own : corpus.next));
    EXPECT_TRUE(data.has_ignored_labels || std::ranges::count(labels, kIgnoredLabel) == 0);
  }
}

TEST(TokenData, FillsTheOtherInputsAndKeepsTheLengthForNewData) {
  ModelNeeds needs{.inputs = {Sequence("position_ids", 3), Sequence("token_type_ids"),
                              Sequence("attention_mask"), Sequence("idx"), Sequence("gold")}};
  needs.inputs[2].kind = InputKind::kFloating;
  needs.inputs[3].shape = Fixed({3});
  needs.inputs[4].classes = 9;
  needs.inputs[4].ignore_index = kIgnoredLabel;
  UseLabels({.shifts = true, .ignored = kIgnoredLabel}, needs);
  const v1::JobSpec spec = SpecOf("loss: MODEL", {Stream({1, 2, 3, 4, 5})});
  const JobData data = Must(LoadJobData(spec, &needs));
  EXPECT_THAT(IntegersOf(*data.train, 0), ElementsAre(0, 1, 2, 0, 1, 2));
  EXPECT_THAT(IntegersOf(*data.train, 1), testing::Each(0));
  EXPECT_THAT(FloatsOf(*data.train, 2), ElementsAre(1, 1, 1, 1, 1, 0));
  EXPECT_THAT(IntegersOf(*data.train, 4), ElementsAre(1, 2, 3, 4, 5, -100));
  EXPECT_THAT(data.notices, Contains(HasSubstr("shifts its labels itself")));
  EXPECT_TRUE(data.labels_are_tokens);
  needs = Decoder();
  const JobData unlabelled = Must(LoadNewData(Stream({7, 8}), SpecOf("loss: CROSS_ENTROPY", {}),
                                              &needs, data.preprocessing, false));
  EXPECT_EQ(unlabelled.train->fields().size(), 1);
  EXPECT_THAT(IntegersOf(*unlabelled.train, 0), ElementsAre(7, 8, 0));
}

TEST(TokenData, PadsOnlyWithALabelThatTheModelIgnores) {
  ModelNeeds needs{.inputs = {Sequence("input_ids"), Sequence("labels")}};
  const auto load = [&](const Longs& tokens) {
    return Load("loss: MODEL data {sequence_length: 3}", {Stream(tokens)}, {}, &needs);
  };
  UseLabels({.ignored = -1}, needs);
  EXPECT_THAT(IntegersOf(*Must(load({1, 2, 3, 4, 5})).train, 1), ElementsAre(2, 3, 4, 5, -1, -1));
  UseLabels({}, needs);
  const JobData data = Must(load({1, 2, 3, 4, 5}));
  EXPECT_THAT(IntegersOf(*data.train, 0), ElementsAre(1, 2, 3, 2, 3, 4));
  EXPECT_THAT(IntegersOf(*data.train, 1), ElementsAre(2, 3, 4, 3, 4, 5));
  EXPECT_THAT(load({1, 2, 3}), FailsWith("do not fill a row"));
  needs.inputs.pop_back();
  EXPECT_THAT(IntegersOf(*Must(load({1, 2, 3, 4, 5})).train, 0), ElementsAre(1, 2, 3, 3, 4, 5));
}

TEST(TokenData, ChecksumFollowsTheTokensAndTheCutButNotTheType) {
  const ModelNeeds needs = Decoder();
  const auto checksum = [&](int length, const std::string& path) {
    return Must(Load(absl::StrCat("loss: CROSS_ENTROPY data {sequence_length: ", length, "}"),
                     {path}, {}, &needs))
        .crc32c;
  };
  const TestTensor narrow = TensorOf<uint8_t>("U8", {3}, {1, 2, 3});
  const uint32_t expected = checksum(2, Stream({1, 2, 3}));
  EXPECT_EQ(checksum(2, TensorFile({{"tokens", narrow}})), expected);
  EXPECT_NE(checksum(3, Stream({1, 2, 3})), expected);
  EXPECT_NE(checksum(2, Stream({1, 2, 4})), expected);
  EXPECT_NE(checksum(2, TensorFile({{"tokens", narrow},
                                    {"mask", TensorOf<uint8_t>("U8", {3}, {1, 0, 1})}})),
            expected);
}

TEST(TokenData, RefusesWhatDoesNotFit) {
  ModelNeeds needs = Decoder();
  const std::string good = Stream({1, 2, 3});
  const auto load = [&](const std::string& path, const std::string& data = "sequence_length: 4") {
    return Load("loss: CROSS_ENTROPY data {" + data + "}", {good, path}, {}, &needs);
  };
  const TestTensor zeros = TensorOf<uint8_t>("U8", {2}, {0, 0});
  EXPECT_THAT(load(Stream({1, 50})), FailsWith("token 1 (from 0): 50 is not"));
  EXPECT_THAT(load(Stream({1, 2, 40})),
              FailsWith("token 2 (from 0): 40 is not one of the model's"));
  EXPECT_THAT(load(Stream({1})), FailsWith("at least 2 tokens"));
  EXPECT_THAT(load(TensorFile({{"tokens", TensorOf<float>("F32", {2}, {0, 1})}})),
              FailsWith("type F32"));
  EXPECT_THAT(load(TensorFile({{"tokens", zeros}, {"mask", TensorOf<uint8_t>("U8", {1}, {1})}})),
              FailsWith("mask has the shape [1]"));
  EXPECT_THAT(load(good, ""), FailsWith("data.sequence_length is missing"));
  EXPECT_THAT(load(good, "sequence_length: 9"), FailsWith("takes [rows, 1 to 8]"));
  EXPECT_THAT(load(good, "standardize: true"), FailsWith("data.standardize"));
  EXPECT_THAT(Load("loss: MSE", {good}, {}, &needs), FailsWith("use cross_entropy or model"));
  const std::string masked = TensorFile({{"tokens", zeros}, {"mask", zeros}});
  EXPECT_THAT(Load("loss: CROSS_ENTROPY data {sequence_length: 4}", {masked}, {}, &needs),
              FailsWith("false everywhere"));
  EXPECT_THAT(Load("loss: MODEL data {sequence_length: 2}", {masked}, {}, &needs),
              FailsWith("takes no labels"));
  needs.output = Fixed({40});
  EXPECT_THAT(load(good), FailsWith("return logits of [rows, 4, vocabulary]"));
  needs.inputs.push_back(Sequence("position_ids", 3));
  EXPECT_THAT(load(good), FailsWith("last position is too large"));
  needs.inputs.back() = Sequence("labels");
  EXPECT_THAT(load(good), FailsWith("use `loss: model`"));
  needs.inputs.back() = Sequence("segments");
  EXPECT_THAT(load(good), FailsWith("nothing for the model's input segments"));
}

}  // namespace
}  // namespace muster
