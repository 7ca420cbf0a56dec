#include "common/storage/roots.h"

#include <filesystem>
#include <fstream>

#include "common/files.h"
#include "common/testing/scratch.h"
#include "common/testing/status_matchers.h"

namespace muster {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

class RootsTest : public testing::Test {
 protected:
  void SetUp() override {
    for (const char* folder : {"/data", "/runs", "/outside"}) {
      fs::create_directory(top_ + folder);
      std::ofstream(top_ + folder + "/file") << "text";
    }
    ASSERT_THAT(KeepToRoots({"me", {top_ + "/data", "s3://bucket/in"}, {top_ + "/runs/"}}), IsOk());
  }
  void TearDown() override { ASSERT_THAT(KeepToRoots({}), IsOk()); }

  static void ExpectRefused(const absl::Status& status) {
    EXPECT_THAT(status.message(), testing::EndsWith("--output-root of me"));
  }

  const std::string top_ = ScratchFolder();
};

TEST_F(RootsTest, EveryCallRefusesEveryWayOut) {
  fs::create_symlink("../outside", top_ + "/runs/folder");
  fs::create_symlink("../outside/new", top_ + "/runs/nowhere");
  fs::create_symlink("missing/../folder/file", top_ + "/runs/roundabout");
  fs::create_symlink("loop", top_ + "/runs/loop");
  for (const char* name : {"/outside/file", "/runs/../outside/file", "/runs/folder/file",
                           "/runs/folder/../outside/new", "/runs/nowhere", "/runs/roundabout",
                           "/runs/loop", "/runs-2", "/runs/.."}) {
    const std::string path = top_ + name;
    SCOPED_TRACE(path);
    EXPECT_FALSE(Exists(path));
    ExpectRefused(Examine(path).status());
    ExpectRefused(ListFolder(path).status());
    ExpectRefused(OpenFile(path).status());
    ExpectRefused(MapFile(path).status());
    ExpectRefused(CreateFolders(path));
    ExpectRefused(WriteFile(path, "new"));
    ExpectRefused(AppendToFile(path, "new"));
    ExpectRefused(SettleFile(path));
    ExpectRefused(TruncateFile(path, 0));
    ExpectRefused(Remove(path + "/file"));
    ExpectRefused(Move(top_ + "/runs/file", path + "/file"));
    ExpectRefused(Move(path + "/file", top_ + "/runs/moved"));
  }
  EXPECT_EQ(fs::file_size(top_ + "/outside/file"), 4);
  EXPECT_FALSE(fs::exists(top_ + "/outside/new"));
  EXPECT_THAT(Must(ListFolder(top_ + "/runs")),
              ElementsAre("file", "folder", "loop", "nowhere", "roundabout"));
}

TEST_F(RootsTest, ADataRootIsOnlyRead) {
  fs::create_symlink("../data/file", top_ + "/runs/link");
  EXPECT_EQ(Must(ReadFile(top_ + "/runs/link", 4)), "text");
  ExpectRefused(WriteFile(top_ + "/runs/link", "new"));
  ExpectRefused(Remove(top_ + "/data/file"));
}

TEST_F(RootsTest, RemovingALinkLeavesItsTarget) {
  fs::create_directory(top_ + "/runs/old");
  fs::create_symlink(top_ + "/outside", top_ + "/runs/old/link");
  fs::create_symlink(top_ + "/outside", top_ + "/runs/link");
  ASSERT_THAT(Remove(top_ + "/runs/old"), IsOk());
  ASSERT_THAT(Remove(top_ + "/runs/link"), IsOk());
  EXPECT_THAT(Must(ListFolder(top_ + "/runs")), ElementsAre("file"));
  EXPECT_TRUE(fs::exists(top_ + "/outside/file"));
}

TEST_F(RootsTest, AGrantLastsAsLongAsItLives) {
  const std::string path = top_ + "/outside/file";
  {
    const RootGrant grant(path, FileAccess::kRead);
    EXPECT_TRUE(Exists(path));
    ExpectRefused(WriteFile(path, "new"));
  }
  EXPECT_FALSE(Exists(path));
}

// Admit sends no request.
TEST_F(RootsTest, APrefixEndsAtASlash) {
  EXPECT_THAT(Admit("s3://bucket/in/a@b", FileAccess::kRead).status(), IsOk());
  for (const char* address : {"s3://bucket/input", "s3://bucket", "s3://bucket-2/in/a"}) {
    ExpectRefused(Admit(address, FileAccess::kRead).status());
  }
  for (const char* address : {"s3://bucket/in/../a", "s3://bucket/in//a", "s3://bucket/in/..\\a",
                              "s3://bucket/in/a#b", "s3://", "gs://bucket/in"}) {
    EXPECT_TRUE(absl::IsInvalidArgument(Admit(address, FileAccess::kRead).status())) << address;
  }
}

}  // namespace
}  // namespace muster
