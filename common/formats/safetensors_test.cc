#include "common/formats/safetensors.h"

#include <random>

#include <arrow/buffer.h>

#include "common/testing/scratch.h"
#include "common/testing/status_matchers.h"

namespace muster {
namespace {

absl::StatusOr<SafetensorsFile> Open(const std::string& content) {
  return SafetensorsFile::Open(ScratchFile("file", content));
}

std::string WithHeader(const std::string& json) {
  const uint64_t size = json.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + json + "12345678";
}

std::string Sample() {
  const std::vector<TensorInfo> tensors = {{"z", "I16", {2, 1}, 4}, {"a", "U8", {3}, 3}};
  return SafetensorsHeader(tensors, {{"step", "7"}}) + "1234567";
}

TEST(Safetensors, ReadsWhatItWrote) {
  const SafetensorsFile file = Must(Open(Sample()));
  EXPECT_EQ(file.metadata().at("step"), "7");
  EXPECT_EQ(ShapeText(file.tensors()[0].shape), "[2, 1]");
  EXPECT_EQ(Must(file.Read(Must(file.Find("a"))))->ToString(), "567");
  EXPECT_THAT(file.Find("b"), FailsWith("has no tensor named b; it holds z, a"));
}

TEST(Safetensors, RefusesAFileCutAnywhere) {
  const std::string whole = Sample();
  for (size_t size = 0; size < whole.size(); ++size)
    EXPECT_THAT(Open(whole.substr(0, size)), FailsWith("truncated")) << size;
}

TEST(Safetensors, NamesWhatIsWrongWithAHeader) {
  const auto entry = [](const std::string& shape, const std::string& offsets) {
    return Open(WithHeader(R"({"x":{"dtype":"F32","shape":)" + shape + R"(,"data_offsets":)" +
                           offsets + "}}"));
  };
  EXPECT_THAT(entry("[2]", "[0,8]"), IsOk());
  EXPECT_THAT(entry("[3]", "[0,8]"), FailsWith("tensor x: the shape [3] needs 12 bytes"));
  EXPECT_THAT(entry("[-2]", "[8,0]"), FailsWith("not lists of sizes"));
  EXPECT_THAT(entry("[4294967296,4294967296]", "[0,0]"), FailsWith("too large"));
  EXPECT_THAT(entry(std::string(1 << 20, '['), "[0,8]"), FailsWith("nested too deeply"));
  EXPECT_THAT(Open(WithHeader("[]")), FailsWith("not a safetensors file"));
}

TEST(Safetensors, WhateverOpensAfterRandomDamageCanBeRead) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test repeats.
  for (int trial = 0; trial < 500; ++trial) {
    std::string content = Sample();
    content[random() % content.size()] = "0123456789-,[]{}\"e\xff"[random() % 19];
    const auto file = Open(content);
    if (!file.ok()) continue;
    for (const TensorInfo& tensor : file->tensors()) EXPECT_THAT(file->Read(tensor), IsOk());
  }
}

}  // namespace
}  // namespace muster
