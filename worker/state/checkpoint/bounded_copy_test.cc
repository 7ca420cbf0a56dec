#include "worker/state/checkpoint/bounded_copy.h"

#include <string>
#include <thread>

#include <ATen/ops/arange.h>

#include "common/testing/status_matchers.h"

namespace muster {
namespace {

constexpr int64_t kChunk = 10;

TensorPiece Counting(int64_t size, TensorRole role = TensorRole::kTrained) {
  return {.role = role, .values = at::arange(size, at::kByte)};
}

std::string BytesOf(const TensorPiece& piece) {
  return {static_cast<const char*>(piece.values.const_data_ptr()), piece.values.nbytes()};
}

std::string ReadPiece(BoundedCopy& copy) {
  std::string read;
  EXPECT_THAT(copy.ReadNext([&](std::string_view bytes) {
    read += bytes;
    return absl::OkStatus();
  }),
              IsOk());
  return read;
}

TEST(BoundedCopy, TheWriterSeesNoLaterChangeUnderAnyBound) {
  for (int64_t bound = 0; bound <= 300; bound += 5) {
    const std::vector pieces = {Counting(95), Counting(0), Counting(200)};
    const std::vector expected = {BytesOf(pieces[0]), BytesOf(pieces[1]), BytesOf(pieces[2])};
    BoundedCopy copy(pieces, bound, kChunk);
    std::jthread owner([&] {
      copy.Detach();
      for (const TensorPiece& piece : pieces) piece.values.fill_(255);
    });
    for (const std::string& bytes : expected) EXPECT_EQ(ReadPiece(copy), bytes);
    owner.join();
    EXPECT_LE(copy.peak_bytes(), bound);
  }
}

// Each Detach here would wait for ever if it needed the writer.
TEST(BoundedCopy, TheOwnerWaitsNeitherForWhatFitsNorForFrozenPieces) {
  const std::vector pieces = {Counting(30), Counting(100, TensorRole::kFixed), Counting(40)};
  const std::string last = BytesOf(pieces[2]);
  BoundedCopy copy(pieces, 40, kChunk);
  ReadPiece(copy);
  copy.Detach();
  pieces[2].values.zero_();
  EXPECT_EQ(copy.peak_bytes(), 40);
  EXPECT_EQ(ReadPiece(copy), BytesOf(pieces[1]));
  EXPECT_EQ(ReadPiece(copy), last);
}

TEST(BoundedCopy, ClosingFreesBothSides) {
  const std::vector pieces = {Counting(100)};
  BoundedCopy copy(pieces, 0, kChunk);
  std::jthread owner([&] { copy.Detach(); });
  copy.Close();
  owner.join();
  EXPECT_THAT(copy.ReadNext([](std::string_view) { return absl::OkStatus(); }),
              FailsWith("given up"));
}

}  // namespace
}  // namespace muster
