#include "common/formats/yaml/job_file.h"

#include <array>
#include <bit>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <gmock/gmock.h>
#include <google/protobuf/util/json_util.h>
#include <gtest/gtest.h>
#include <utf8_validity.h>
#include <yaml-cpp/yaml.h>

#include "common/spec/job_spec.h"
#include "common/testing/scratch.h"
#include "common/testing/spec_matchers.h"
#include "common/testing/status_matchers.h"

namespace muster {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using Cases = std::vector<std::pair<std::string, std::string>>;

constexpr std::string_view kExample = R"(# Digits.
name: digits
model:
  mlp: {hidden: [128, 64]}  # Two layers.
loss: cross_entropy
data:
  train:
    - /data/a.csv
    - "/data/b.csv"
  label: digit
batch_size: 64
optimizer:
  learning_rate: 0.01
  adamw: {epsilon: 1.0e-8}
output: /runs/digits
)";

v1::JobSpec ExampleSpec() {
  return SpecOf(R"(name: "digits" model { mlp { hidden: [128, 64] } } loss: CROSS_ENTROPY
                   data { train: ["/data/a.csv", "/data/b.csv"] label: "digit" } batch_size: 64
                   optimizer { learning_rate: 0.01 adamw { epsilon: 1e-8 } } output: "/runs/digits")");
}

absl::StatusOr<v1::JobSpec> Read(std::string_view text) {
  static const std::string path = ScratchFile("job.yaml", "");
  std::ofstream(path, std::ios::binary) << text;
  return ReadJobFile(path);
}

void ExpectReads(const Cases& cases) {
  for (const auto& [text, fields] : cases) {
    const auto spec = Read(text + "\n");
    EXPECT_THAT(spec, IsOk()) << text;
    if (spec.ok()) {
      EXPECT_THAT(*spec, IsSpec(SpecOf("name: 'job' " + fields))) << text;
    }
  }
}

void ExpectRefuses(const Cases& cases) {
  for (const auto& [text, message] : cases) {
    EXPECT_THAT(Read(text + "\n"), FailsWith(message)) << text.substr(0, 200);
  }
}

TEST(ReadJobFile, ReadsWhatEditorsSave) {
  const std::string example(kExample);
  for (const std::string& text :
       {example, "\uFEFF" + example, absl::StrReplaceAll(example, {{"\n", "\r\n"}}),
        absl::StrReplaceAll(example, {{"\n", "\r"}}), absl::StrReplaceAll(example, {{": ", ":\t"}}),
        absl::StrReplaceAll(example, {{"\n", " \t\n\n"}}), "%YAML 1.2\n---\n" + example + "...\n",
        "---\n" + example + "---\n# Nothing more.\n"}) {
    const auto spec = Read(text);
    ASSERT_THAT(spec, IsOk()) << text;
    EXPECT_THAT(*spec, IsSpec(ExampleSpec())) << text;
  }
}

TEST(ReadJobFile, StartsPathsAtItsFolderAndTakesItsName) {
  const std::string path = ScratchFile("_my job (2).yaml", "data: {train: a.csv}");
  const std::string folder = std::filesystem::canonical(path).parent_path();
  EXPECT_THAT(Must(ReadJobFile(std::filesystem::relative(path))),
              IsSpec(SpecOf("name: 'my-job-2' data { train: '" + folder + "/a.csv' }")));
}

TEST(ReadJobFile, LeavesALinkedFolderByItsRealParent) {
  const auto real = std::filesystem::canonical(ScratchFile("a.yaml", "output: ../o")).parent_path();
  const std::string link = ScratchFolder() + "/link";
  std::filesystem::create_directory_symlink(real, link);
  EXPECT_EQ(Must(ReadJobFile(link + "/a.yaml")).output(), real.parent_path() / "o");
}

TEST(ReadJobFile, ReadsShortForms) {
  ExpectReads({
      {"strategy: ddp", "strategy { ddp {} }"},
      {"strategy:\n  ddp:\nseed: 1", "strategy { ddp {} } seed: 1"},
      {"strategy: {ddp}", "strategy { ddp {} }"},
      {"optimizer: AdamW", "optimizer { adamw {} }"},
      {"optimizer: {sgd: null}", "optimizer { sgd {} }"},
      {"model: {mlp: {hidden: 8}}", "model { mlp { hidden: 8 } }"},
      {"data: {train: /a, exclude: }", "data { train: '/a' }"},
      {"loss: Binary-Cross-Entropy", "loss: BINARY_CROSS_ENTROPY"},
      {"record_order: Yes\noverwrite: off", "record_order: true"},
      {"epochs: null\nmax_steps: ~", ""},
      {"workers: {min: &n 4, max: *n}", "workers { min: 4 max: 4 }"},
      {"{\n\t\"batchSize\":8,\n\t\"maxSteps\": \"9\"\n}", "batch_size: 8 max_steps: 9"},
  });
}

TEST(ReadJobFile, KeepsTextAsTyped) {
  ExpectReads({
      {"data: {label: no, exclude: [007,010, 1.50, 'null', größe]}",
       "data { label: 'no' exclude: ['007', '010', '1.50', 'null', 'größe'] }"},
      {"data: {label: '“a”', csv: {delimiter: \"\\t\", decimal: ','}}",
       "data { label: '“a”' csv { delimiter: '\\t' decimal: ',' } }"},
  });
}

TEST(ReadJobFile, ReadsNumbersAsPeopleWriteThem) {
  ExpectReads({
      {"optimizer: {learning_rate: 1e-3}", "optimizer { learning_rate: 0.001 }"},
      {"optimizer: {learning_rate: +.5}", "optimizer { learning_rate: 0.5 }"},
      {"max_steps: 1e4", "max_steps: 10000"},
      {"max_steps: 1.5E+3", "max_steps: 1500"},
      {"max_steps: 1_000", "max_steps: 1000"},
      {"max_steps: 9007199254740993", "max_steps: 9007199254740993"},
      {"epochs: 010", "epochs: 10"},
      {"epochs: 64.0", "epochs: 64"},
      {"seed: 18446744073709551615", "seed: 18446744073709551615"},
      {"model: {mlp: {hidden: [64,128]}}", "model { mlp { hidden: [64, 128] } }"},
  });
}

TEST(ReadJobFile, RefusesNumbersThatCouldBeMisread) {
  ExpectRefuses({
      {"optimizer:\n  learning_rate: 0,001",
       R"(line 2: optimizer.learning_rate: "0,001" has a comma)"},
      {"optimizer: {learning_rate: 0,001}",
       R"(line 1: optimizer.learning_rate: "0,001" has a comma)"},
      {R"({"epochs": 1,5, "seed": 2})", R"(epochs: "1,5" has a comma)"},
      {"model: {mlp: {hidden: [1,024]}}", R"("1,024" has a comma)"},
      {"max_steps: 10.000", "may be a decimal or thousands"},
      {"max_steps: 10 000", "is not a number"},
      {"max_steps: 10k", "is not a number"},
      {"max_steps: 0x10", "is not a number"},
      {"max_steps: 1e17", "write all its digits"},
      {"epochs: 1.5", "is not a whole number"},
      {"epochs: true", "is not a number"},
      {"epochs: ''", "is not a number"},
      {"epochs: 2147483648", "is out of range"},
      {"epochs: 1e10", "is out of range"},
      {"seed: -1", "is out of range"},
      {"seed: 18446744073709551616", "is out of range"},
      {"seed: " + std::string(60, '9'), "is out of range"},
      {"optimizer: {learning_rate: 1e-999}", "is out of range"},
      {"optimizer: {learning_rate: NaN}", "is not a finite number"},
      {"optimizer: {learning_rate: .inf}", "is not a number"},
  });
}

TEST(ReadJobFile, NamesTheLineAndTheField) {
  ExpectRefuses({
      {"seed: 1\nbach_size: 3",
       R"(job.yaml: line 2: unknown field "bach_size"; the nearest is "batch_size")"},
      {"data:\n  lable: y", R"(line 2: data: unknown field "lable"; the nearest is "label")"},
      {"learning_rate: 1", R"("learning_rate"; did you mean optimizer.learning_rate?)"},
      {"batch: 1", R"(the nearest is "batch_size")"},
      {"num_epochs: 1", R"(the nearest is "epochs")"},
      {"gpus: 4", R"(unknown field "gpus"; docs/jobs.md lists the fields)"},
      {"optimizer: {lr: 1}", R"(unknown field "lr"; docs/jobs.md lists the fields)"},
      {"workers: {min:1}", "a colon and a space"},
      {"batch_size: 1\nseed: 1\nbatchSize: 2",
       "line 3: batch_size: is given twice, first on line 1"},
      {"optimizer:\n  sgd:\n  adam: {}", "line 3: optimizer: has both sgd and adam"},
      {"optimizer: rmsprop", "use sgd, adam, adamw, lion or muon"},
      {"loss: hinge", "use cross_entropy, mse, binary"},
      {"record_order: maybe", "is not true or false"},
      {"epochs:\n\nseed: 1", "line 1: epochs: has no value"},
      {"epochs: [1]", "epochs: needs a single value, not a list"},
      {"workers: 4", "workers: needs fields such as `min: ...`"},
      {"strategy: {ddp: false}", "strategy.ddp: takes no value"},
      {"data: {exclude: [a, null]}", "data.exclude: has an empty entry"},
      {"model: {mlp: {hidden: [1,,2]}}", "has an empty entry"},
      {"- seed: 1", "not a list"},
      {"[seed]: 1", "needs a field's name"},
      {"# Nothing.", "is empty"},
  });
  EXPECT_THAT(ReadJobFile(ScratchFolder() + "/none.yaml"), FailsWith("none.yaml: no such file"));
  EXPECT_THAT(ReadJobFile(ScratchFolder()), FailsWith("is a folder"));
}

TEST(ReadJobFile, ExplainsSlipsOfSyntax) {
  ExpectRefuses({
      {"data:\n\tlabel: y", "line 2: is indented with a tab"},
      {"data:\n  train:\n  \t- a", "line 3: is indented with a tab"},
      {"data:\n  label:\n\ty", "line 3: is indented with a tab"},
      {"data:\n  label: “y”", "line 2: has a curly quote"},
      {"{“seed”: 1}", "line 1: has a curly quote"},
      {"data:\n\u00A0\u00A0label: y", "line 2: has a non-breaking"},
      {"name:\u00A0a\nseed: 1", "line 1: has a non-breaking"},
      {"{\n  // Mine.\n  \"seed\": 1\n}", "line 2: has a // or /* comment"},
      {"```yaml\nseed: 1\n```", "line 1: is a Markdown fence"},
      {"seed: 1\nname: caf\xE9", "line 2: is not plain UTF-8"},
      {std::string("s\0e\0e\0d\0", 8), "save it as UTF-8"},
      {"output: \"a\nseed: 1", "is not closed"},
      {"output: 'a\nseed: 1\n# The end.", "is not closed"},
      {R"(output: "C:\data")", "write a backslash as"},
      {"seed: 1\n---\nepochs: 2", "line 3: is in a second document"},
      {"  seed: 1\nepochs: 2", "line 2: unexpected text"},
      {"{seed: 1}\n{epochs: 2}", "line 2: unexpected text"},
      {"{seed: 1},", "unexpected text"},
      {",", "unexpected text"},
      {"{seed: 1", "missing comma, quote or bracket"},
      {"data:\n  train: *.csv", "put quotes around a value that starts with *"},
      {"data:\n  csv:\n    delimiter: |\nseed: 1", "line 3: a lone |"},
      {"data:\n  csv:\n    decimal: ,\nseed: 1", "line 3"},
      {"output: !env OUT", "the tag \"!env\" is not supported"},
      {"workers: {<<: {min: 1}}", "merge keys are not supported"},
  });
}

TEST(ReadJobFile, RefusesWhatIsTooLarge) {
  std::string aliases = "a0: &a0 [x, x]\n";
  std::string chain = aliases;
  for (int i = 1; i < 100; ++i) {
    absl::StrAppend(&aliases, "a", i, ": &a", i, " [*a", i - 1, ", *a", i - 1, "]\n");
    absl::StrAppend(&chain, "a", i, ": &a", i, " [*a", i - 1, "]\n");
  }
  std::string dashes;
  for (int i = 0; i < 400'000; ++i) dashes += "- ";
  ExpectRefuses({
      {std::string(1 << 20, '#'), "the limit is 1048576"},
      {std::string(1'000'000, '['), "nested more than"},
      {std::string(1'000'000, '{'), "nested more than"},
      {dashes, "nested more than"},
      {aliases, "aliases expand"},
      {chain, "nested more than"},
      {"data: &a {csv: *a}", "refers to the value that holds it"},
  });
}

double RandomFinite(std::mt19937_64& random) {
  const auto number = std::bit_cast<double>(random());
  return std::isnormal(number) ? number : 0;
}

// Sets about two thirds of the fields, whatever the proto holds.
void FillAtRandom(Message& message, std::mt19937_64& random) {
  static const std::vector<std::string> words = {"a", "1e3", "é",  "数", " ", "#", ": ", ",0", "\"",
                                                 "'", "\\",  "\t", "\n", "[", "*", "- ", "no", "~"};
  const auto& reflection = *message.GetReflection();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    const bool list = field->is_repeated();
    for (uint64_t count = random() % 3; count > 0; --count) {
      const uint64_t bits = random() >> (random() % 2 * 56);
      const std::string text = words[random() % words.size()] + words[random() % words.size()];
      switch (field->cpp_type()) {
        case FieldDescriptor::CPPTYPE_MESSAGE:
          FillAtRandom(list ? *reflection.AddMessage(&message, field)
                            : *reflection.MutableMessage(&message, field),
                       random);
          break;
        case FieldDescriptor::CPPTYPE_STRING:
          list ? reflection.AddString(&message, field, text)
               : reflection.SetString(&message, field, text);
          break;
        case FieldDescriptor::CPPTYPE_INT32:
          list ? reflection.AddInt32(&message, field, static_cast<int32_t>(bits))
               : reflection.SetInt32(&message, field, static_cast<int32_t>(bits));
          break;
        case FieldDescriptor::CPPTYPE_INT64:
          list ? reflection.AddInt64(&message, field, static_cast<int64_t>(bits))
               : reflection.SetInt64(&message, field, static_cast<int64_t>(bits));
          break;
        case FieldDescriptor::CPPTYPE_UINT64:
          reflection.SetUInt64(&message, field, bits);
          break;
        case FieldDescriptor::CPPTYPE_DOUBLE:
          list ? reflection.AddDouble(&message, field, RandomFinite(random))
               : reflection.SetDouble(&message, field, RandomFinite(random));
          break;
        case FieldDescriptor::CPPTYPE_BOOL:
          reflection.SetBool(&message, field, bits % 2 == 1);
          break;
        case FieldDescriptor::CPPTYPE_ENUM: {
          const auto* value =
              field->enum_type()->value(static_cast<int>(bits % field->enum_type()->value_count()));
          list ? reflection.AddEnum(&message, field, value)
               : reflection.SetEnum(&message, field, value);
          break;
        }
        default:
          FAIL() << "teach this test the type of " << field->full_name();
      }
    }
  }
}

std::string AsBlockYaml(const std::string& json) {
  const auto make_block = [](const auto& self, YAML::Node node) -> void {
    if (node.size() > 0) node.SetStyle(YAML::EmitterStyle::Block);
    for (const auto& child : node) self(self, node.IsMap() ? child.second : YAML::Node(child));
  };
  const YAML::Node root = YAML::Load(json);
  make_block(make_block, root);
  return YAML::Dump(root);
}

TEST(ReadJobFile, ReadsBackAnySpec) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): a test repeats.
  for (int round = 0; round < 300; ++round) {
    v1::JobSpec spec;
    FillAtRandom(spec, random);
    spec.set_name("a");
    ResolvePaths("/jobs", spec);
    google::protobuf::util::JsonPrintOptions options;
    options.add_whitespace = round % 2 == 0;
    options.preserve_proto_field_names = round % 3 == 0;
    std::string json;
    ASSERT_THAT(google::protobuf::util::MessageToJsonString(spec, &json, options), IsOk());
    for (const std::string& text : {json, AsBlockYaml(json)}) {
      const auto read = Read(text);
      ASSERT_THAT(read, IsOk()) << text;
      ASSERT_THAT(*read, IsSpec(spec)) << text;
    }
  }
}

TEST(ReadJobFile, AnswersAnyDamageWithASpecOrAMessage) {
  constexpr std::string_view kLetters = "{}[]:,-?&*!|>'\"%#\\ \t\n0.e\xC3";
  std::mt19937_64 random(2);  // NOLINT(bugprone-random-generator-seed): a test repeats.
  for (int round = 0; round < 3000; ++round) {
    std::string text(kExample);
    for (uint64_t edits = 1 + random() % 4; edits > 0; --edits) {
      const size_t place = random() % text.size();
      const size_t removed = random() % 3;
      text.replace(place, removed, 1, kLetters[random() % kLetters.size()]);
    }
    const auto spec = Read(text);
    if (spec.ok()) continue;
    ASSERT_THAT(spec, FailsWith("job.yaml: line ")) << text;
    ASSERT_TRUE(utf8_range::IsStructurallyValid(spec.status().message())) << text;
  }
}

TEST(ApplySetting, ReplacesOneField) {
  const std::vector<std::array<std::string, 4>> cases = {
      {"", "batchSize = 1e3", "batch_size", "batch_size: 1000"},
      {"optimizer { learning_rate: 1 adam {} }", "optimizer.sgd.momentum=0.9",
       "optimizer.sgd.momentum", "optimizer { learning_rate: 1 sgd { momentum: 0.9 } }"},
      {"optimizer { learning_rate: 1 adam {} }", "optimizer=sgd", "optimizer.sgd",
       "optimizer { learning_rate: 1 sgd {} }"},
      {"optimizer { adam {} }", "optimizer.sgd.momentum=null", "optimizer.sgd.momentum",
       "optimizer { adam {} }"},
      {"model { mlp { hidden: 8 } }", "model.mlp.hidden=[64,32]", "model.mlp.hidden",
       "model { mlp { hidden: [64, 32] } }"},
      {"", "workers={min: 1, max: 2}", "workers", "workers { min: 1 max: 2 }"},
      {"workers { min: 3 }", "workers={max: 2}", "workers", "workers { max: 2 }"},
      {"data { mix { weight: 1 } mix { train: '/b' } }", "data.mix.1.weight=0.2", "data.mix",
       "data { mix { weight: 1 } mix { train: '/b' weight: 0.2 } }"},
      {"data { mix { weight: 1 } }", "data.mix.0.weight=null", "data.mix", "data { mix {} }"},
      {"epochs: 3", "epochs=null", "epochs", ""},
      {"data { train: '/a' }", "data.train=../b.csv", "data.train", "data { train: '../b.csv' }"},
      {"", "data.exclude=[a, 'b c']", "data.exclude", "data { exclude: ['a', 'b c'] }"},
      {"", "output=runs/lr=1 #2", "output", "output: 'runs/lr=1 #2'"},
      {"", "data.label='null'", "data.label", "data { label: 'null' }"},
      {"", "data.csv.decimal=,", "data.csv.decimal", "data { csv { decimal: ',' } }"},
      {"", "data.csv.delimiter=\t", "data.csv.delimiter", "data { csv { delimiter: '\\t' } }"},
  };
  for (const auto& [before, setting, path, after] : cases) {
    SCOPED_TRACE(setting);
    v1::JobSpec spec = SpecOf(before);
    EXPECT_EQ(Must(ApplySetting(setting, spec)), path);
    EXPECT_THAT(spec, IsSpec(SpecOf(after)));
  }
}

TEST(ApplySetting, ChangesNothingOnAnError) {
  const Cases cases = {
      {"epochs", "is not KEY=VALUE"},
      {"=1", "unknown field"},
      {"output=", "output: has no value"},
      {"optimizer.learningrate=1", R"(the nearest is "learning_rate")"},
      {"ordering.sketch_size=4",
       "ordering.cd_grab.sketch_size or ordering.pair_balance.sketch_size or "
       "ordering.grab.sketch_size?"},
      {"optimizer.sgd.momentum=0,9", R"(optimizer.sgd.momentum: "0,9" has a comma)"},
      {"model.mlp.hidden=64,32", "lists as [64, 32]"},
      {"model.mlp.hidden=[1, x]", "is not a number"},
      {"model.mlp.hidden.0=1", "set it as a whole"},
      {"data.mix.weight=1", "set it as a whole"},
      {"data.mix.0.weight=1", "data.mix: has no entry 0"},
      {"workers={min: 1", "workers: end of map flow"},
      {"workers=4", "needs fields such as"},
      {"data.label=\xFF", "is not UTF-8"},
  };
  for (const auto& [setting, message] : cases) {
    v1::JobSpec spec = ExampleSpec();
    EXPECT_THAT(ApplySetting(setting, spec), FailsWith(message)) << setting;
    EXPECT_THAT(spec, IsSpec(ExampleSpec())) << setting;
  }
}

}  // namespace
}  // namespace muster
