#pragma once

#include <cstdlib>
#include <fstream>
#include <string>
#include <string_view>

#include <absl/log/absl_check.h>
#include <gtest/gtest.h>

namespace muster {

// A new, empty folder below the test's temporary one.
inline std::string ScratchFolder() {
  std::string path = testing::TempDir() + "scratch-XXXXXX";
  ABSL_CHECK(mkdtemp(path.data()) != nullptr);
  return path;
}

// Writes a file into a new folder and returns its path.
inline std::string ScratchFile(const std::string& name, std::string_view content) {
  const std::string path = ScratchFolder() + "/" + name;
  std::ofstream(path, std::ios::binary) << content;
  return path;
}

}  // namespace muster
