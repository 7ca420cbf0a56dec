#include "common/storage/tail.h"

#include <limits>
#include <map>

#include <arrow/buffer.h>
#include <arrow/io/memory.h>

#include "common/base/status.h"
#include "common/testing/status_matchers.h"

namespace muster {
namespace {

const std::string kPath = "log";

// Replaces objects whole, and stops changing after a set number of changes.
class MemoryStore final : public Store {
 public:
  absl::StatusOr<FileFacts> Examine(const std::string& path) override {
    if (!objects.contains(path)) return FileFacts();
    return FileFacts{FileFacts::kFile, std::ssize(objects[path])};
  }
  absl::StatusOr<FileVersion> Version(const std::string& /*path*/) override {
    return absl::UnimplementedError("a tail needs no versions");
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& path) override {
    std::vector<std::string> names;
    for (const auto& [key, content] : objects) {
      if (key.starts_with(path + "/")) names.push_back(key.substr(path.size() + 1));
    }
    return names;
  }
  absl::Status Remove(const std::string& path) override {
    if (changes_left-- <= 0) return Refused("crashed");
    std::erase_if(objects, [&](const auto& it) { return it.first.starts_with(path); });
    return absl::OkStatus();
  }
  absl::StatusOr<File> Open(const std::string& path) override {
    return std::make_shared<arrow::io::BufferReader>(arrow::Buffer::FromString(objects.at(path)));
  }
  absl::Status Write(const std::string& path, Produce produce) override {
    std::string content;
    MUSTER_RETURN_IF_ERROR(produce([&](std::string_view piece) {
      content += piece;
      return absl::OkStatus();
    }));
    if (changes_left-- <= 0) return Refused("crashed");
    bytes_written += std::ssize(content);
    objects[path] = std::move(content);
    return absl::OkStatus();
  }
  absl::StatusOr<std::vector<FolderEntry>> ListEntries(const std::string& /*path*/) override {
    return absl::UnimplementedError("a tail needs only names");
  }
  absl::Status CreateFolders(const std::string& /*path*/) override { return Unused(); }
  absl::Status Move(const std::string& /*from*/, const std::string& /*to*/) override {
    return Unused();
  }
  absl::StatusOr<File> Map(const std::string& /*path*/) override { return Unused(); }
  absl::Status Append(const std::string& /*path*/, std::string_view /*content*/) override {
    return Unused();
  }
  absl::Status Settle(const std::string& /*path*/) override { return Unused(); }
  absl::Status Truncate(const std::string& /*path*/, int64_t /*size*/) override { return Unused(); }

  std::map<std::string, std::string> objects;
  int64_t bytes_written = 0;
  int64_t changes_left = std::numeric_limits<int64_t>::max();

 private:
  static absl::Status Unused() { return absl::UnimplementedError(""); }
};

std::string Piece(int index, size_t size) {
  std::string piece(size + index % 7, static_cast<char>('a' + index % 26));
  return piece;
}

TEST(Tail, CostsLittleForEachByteOfALongFile) {
  MemoryStore store;
  std::string all;
  for (int index = 0; index < 1000; ++index) {
    const std::string piece = Piece(index, 32 << 10);
    ASSERT_THAT(AppendWithTail(store, kPath, piece), IsOk());
    all += piece;
    ASSERT_LE(store.objects.size(), 6);
    ASSERT_GE(4 * store.objects[kPath].size(), 3 * all.size());
  }
  // Rewriting the file each time would write 500 times its size.
  EXPECT_LT(store.bytes_written, 20 * std::ssize(all));
  ASSERT_THAT(FoldTail(store, kPath), IsOk());
  EXPECT_EQ(store.objects.size(), 1);
  EXPECT_TRUE(store.objects[kPath] == all);
}

TEST(Tail, AnAppendCountsWhollyOrNotAtAllWhereverItStops) {
  for (int changes = 0; changes < 60; ++changes) {
    MemoryStore store;
    std::string all = Piece(0, 2 << 20);
    store.objects[kPath] = all;
    store.changes_left = changes;
    for (int index = 1; store.changes_left >= 0; ++index) {
      const std::string piece = Piece(index, 70 << 10);
      if (AppendWithTail(store, kPath, piece).ok()) all += piece;
    }
    store.changes_left = 100;
    ASSERT_THAT(AppendWithTail(store, kPath, "end"), IsOk());
    ASSERT_THAT(FoldTail(store, kPath), IsOk());
    EXPECT_EQ(store.objects.size(), 1);
    EXPECT_TRUE(store.objects[kPath] == all + "end") << changes;
  }
}

}  // namespace
}  // namespace muster
