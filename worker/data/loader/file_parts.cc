#include "worker/data/loader/file_parts.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cstring>

#include <absl/strings/match.h>

#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/storage/files.h"
#include "worker/data/file_format.h"
#include "worker/data/images/image_list.h"

namespace muster {
namespace {

// Such as a README, or a data set's metadata.
bool IsDescription(const std::string& name) {
  return absl::StartsWithIgnoreCase(name, "readme") ||
         absl::StartsWithIgnoreCase(name, "license") ||
         std::ranges::any_of(std::array{".md", ".json", ".yaml", ".yml", ".crc"},
                             [&](const char* end) { return absl::EndsWithIgnoreCase(name, end); });
}

}  // namespace

absl::StatusOr<std::vector<std::string>> PartsOf(const std::string& path) {
  const absl::StatusOr<FileFacts> facts = Examine(path);
  const size_t name_start = path.rfind('/') + 1;
  const bool is_folder = facts.ok() && facts->is_folder();
  const bool is_pattern =
      facts.ok() && !facts->exists() && path.find_first_of("*?[", name_start) != std::string::npos;
  // Whoever opens it says what is wrong with it.
  if (!is_folder && !is_pattern) return std::vector{path};
  if (is_folder && IsImageFolder(path)) return std::vector{path};

  const std::string folder(WithoutLastSlashes(is_folder ? path : path.substr(0, name_start)));
  MUSTER_ASSIGN_OR_RETURN(std::vector<std::string> names, ListFolder(folder));
  // Such as _SUCCESS and .part-0.crc.
  std::erase_if(names, [](const std::string& name) {
    return name.starts_with('_') || name.starts_with('.');
  });
  std::ranges::sort(names, [](const std::string& a, const std::string& b) {
    return strverscmp(a.c_str(), b.c_str()) < 0;
  });
  const auto has = [&](FileFormat kind) { return std::ranges::count(names, kind, FormatOf) > 0; };
  const auto [format, ending] =
      has(FileFormat::kParquet) ? std::pair(FileFormat::kParquet, "parquet")
      : has(FileFormat::kTar)   ? std::pair(FileFormat::kTar, "tar")
                                : std::pair(FileFormat::kSafetensors, "safetensors");
  std::vector<std::string> parts;
  std::string other;
  for (const std::string& name : names) {
    const std::string part = JoinPath(folder, name);
    if (is_pattern ? fnmatch(path.c_str() + name_start, name.c_str(), 0) == 0
                   : FormatOf(name) == format) {
      parts.push_back(part);
    } else if (is_folder && IsFolder(part)) {
      return Invalid(path, ": holds the folder ", name,
                     ", whose rows would be left out; name each folder, or a pattern of files");
    } else if (is_folder && !IsDescription(name)) {
      other = name;
    }
  }
  if (!parts.empty() && !other.empty()) {
    return Invalid(path, ": holds ", other, " beside its ",
                   format == FileFormat::kParquet ? "Parquet" : ending,
                   " files, and its rows would be left out; name a pattern such as *.", ending,
                   ", or rename a part to end in that");
  }
  const auto has_split = [&](const char* start) {
    return std::ranges::any_of(parts, [&](const std::string& part) {
      return absl::StartsWithIgnoreCase(part.substr(part.rfind('/') + 1), start);
    });
  };
  if (is_folder && has_split("train") && (has_split("test") || has_split("valid"))) {
    return Invalid(path,
                   ": holds files for training and for testing, which would be mixed; name a ",
                   "pattern such as train*.", ending, " in it");
  }
  if (!parts.empty()) return parts;
  return Invalid(
      path, is_folder ? ": is a folder without Parquet or safetensors files; name its files, or a "
                        "pattern such as *.csv in it"
                      : ": no file matches this pattern");
}

}  // namespace muster
