#include "common/storage/uncached_writer.h"

#include <string>

#include <arrow/io/file.h>
#include <gtest/gtest.h>

#include "common/base/random.h"
#include "common/storage/files.h"

namespace muster {
namespace {

TEST(UncachedWriter, KeepsEveryByteWhereverThePiecesAndTheFileEnd) {
  constexpr size_t kBlock = UncachedWriter::kBlockBytes;
  const std::string path = testing::TempDir() + "/uncached";
  Random random(RandomUse::kRow, {1});
  for (const size_t size : {size_t{0}, size_t{5}, kBlock, (2 * kBlock) + 1}) {
    std::string bytes(size, 0);
    for (char& byte : bytes) byte = static_cast<char>(random.Next());
    UncachedWriter writer(*arrow::io::FileOutputStream::Open(path));
    for (std::string_view left = bytes; !left.empty();) {
      const std::string_view piece = left.substr(0, random.Next() % (kBlock + 99));
      ASSERT_TRUE(writer.Write(piece).ok());
      left.remove_prefix(piece.size());
    }
    ASSERT_TRUE(writer.Close().ok());
    EXPECT_TRUE(ReadFile(path, 3 * kBlock).value() == bytes) << size;
  }
}

}  // namespace
}  // namespace muster
