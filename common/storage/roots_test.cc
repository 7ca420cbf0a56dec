#include "common/storage/roots.h"

#include <filesystem>
#include <fstream>

#include "common/storage/files.h"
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
      fs::create_directory(top + folder);
      std::ofstream(top + folder + "/file") << "text";
    }
    ASSERT_THAT(KeepToRoots({"me", {top + "/data", "s3://bucket/in"}, {top + "/runs/"}}), IsOk());
  }
  void TearDown() override { ASSERT_THAT(KeepToRoots({}), IsOk()); }

  static void ExpectRefused(const absl::Status& status) {
    EXPECT_THAT(status.message(), testing::EndsWith("--output-root of me"));
  }

  const std::string top = ScratchFolder();
};

TEST_F(RootsTest, EveryCallRefusesEveryWayOut) {
  fs::create_symlink("../outside", top + "/runs/folder");
  fs::create_symlink("../outside/new", top + "/runs/nowhere");
  fs::create_symlink("missing/../folder/file", top + "/runs/roundabout");
  fs::create_symlink("loop", top + "/runs/loop");
  for (const char* name : {"/outside/file", "/runs/../outside/file", "/runs/folder/file",
                           "/runs/folder/../outside/new", "/runs/nowhere", "/runs/roundabout",
                           "/runs/loop", "/runs-2", "/runs/.."}) {
    const std::string path = top + name;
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
    ExpectRefused(Move(top + "/runs/file", path + "/file"));
    ExpectRefused(Move(path + "/file", top + "/runs/moved"));
  }
  EXPECT_EQ(fs::file_size(top + "/outside/file"), 4);
  EXPECT_FALSE(fs::exists(top + "/outside/new"));
  EXPECT_THAT(Must(ListFolder(top + "/runs")),
              ElementsAre("file", "folder", "loop", "nowhere", "roundabout"));
}

TEST_F(RootsTest, ADataRootIsOnlyRead) {
  fs::create_symlink("../data/file", top + "/runs/link");
  EXPECT_EQ(Must(ReadFile(top + "/runs/link", 4)), "text");
  ExpectRefused(WriteFile(top + "/runs/link", "new"));
  ExpectRefused(Remove(top + "/data/file"));
}

TEST_F(RootsTest, RemovingALinkLeavesItsTarget) {
  fs::create_directory(top + "/runs/old");
  fs::create_symlink(top + "/outside", top + "/runs/old/link");
  fs::create_symlink(top + "/outside", top + "/runs/link");
  ASSERT_THAT(Remove(top + "/runs/old"), IsOk());
  ASSERT_THAT(Remove(top + "/runs/link"), IsOk());
  EXPECT_THAT(Must(ListFolder(top + "/runs")), ElementsAre("file"));
  EXPECT_TRUE(fs::exists(top + "/outside/file"));
}

TEST_F(RootsTest, AGrantLastsAsLongAsItLives) {
  const std::string path = top + "/outside/file";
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
