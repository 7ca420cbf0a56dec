#include "common/formats/tensor_pieces.h"

#include <arrow/buffer.h>

#include "common/base/status.h"
#include "common/testing/scratch.h"
#include "common/testing/status_matchers.h"

namespace muster {
namespace {

// A file with one piece of a tied tensor of six bytes.
std::string FileWithPiece(int64_t begin, const std::string& bytes,
                          const std::vector<int64_t>& shape = {2, 3}) {
  TensorMetadata metadata = {{"step", "7"}};
  const TensorInfo piece{NotePiece({{"a", "tied"}, shape, begin}, metadata),
                         "U8",
                         {std::ssize(bytes)},
                         std::ssize(bytes)};
  return ScratchFile("piece", SafetensorsHeader({&piece, 1}, metadata) + bytes);
}

absl::StatusOr<SafetensorsFile> Joined(const std::vector<std::string>& paths) {
  MUSTER_ASSIGN_OR_RETURN(auto file, JoinTensorFiles("joined", paths));
  return SafetensorsFile::From("joined", std::move(file));
}

TEST(TensorPieces, ReadLikeOneFile) {
  const TensorInfo whole{"wide", "I16", {2}, 4};
  const SafetensorsFile file =
      Must(Joined({FileWithPiece(4, "45"), FileWithPiece(0, "0"), FileWithPiece(1, "123"),
                   ScratchFile("whole", SafetensorsHeader({&whole, 1}, {}) + "wxyz")}));
  EXPECT_EQ(file.metadata(), (TensorMetadata{{"step", "7"}}));
  EXPECT_EQ(Must(file.Read(file.tensors().front()))->ToString(), "wxyz");
  const std::string expected = "012345";
  for (const char* name : {"a", "tied"}) {
    const TensorInfo tensor = Must(file.Find(name));
    EXPECT_EQ(ShapeText(tensor.shape), "[2, 3]");
    for (int begin = 0; begin <= 6; ++begin) {
      for (int size = 0; begin + size <= 6; ++size) {
        EXPECT_EQ(Must(file.Read(tensor, begin, size))->ToString(), expected.substr(begin, size));
      }
    }
  }
}

TEST(TensorPieces, MustCoverTheirTensorExactlyOnce) {
  const std::string start = FileWithPiece(0, "012");
  EXPECT_THAT(Joined({start}), FailsWith("tensor a: its pieces reach element 3"));
  EXPECT_THAT(Joined({start, FileWithPiece(4, "45")}), FailsWith("reach element 3"));
  EXPECT_THAT(Joined({start, FileWithPiece(3, "3456")}), FailsWith("reach element 7"));
  EXPECT_THAT(Joined({start, FileWithPiece(2, "2345")}), FailsWith("element 2 is stored twice"));
  EXPECT_THAT(Joined({start, FileWithPiece(3, "345", {3, 2})}), FailsWith("another type or shape"));
  EXPECT_THAT(Joined({FileWithPiece(0, "012345", {-2, -3})}), FailsWith("its shape is [-2, -3]"));
}

}  // namespace
}  // namespace muster
