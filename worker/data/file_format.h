#pragma once

#include <cstdint>
#include <string_view>

#include <absl/strings/match.h>

namespace muster {

enum class FileFormat : uint8_t { kCsv, kParquet, kSafetensors, kTar };

// CSV goes by many extensions, so it is the default.
inline FileFormat FormatOf(std::string_view path) {
  if (absl::EndsWithIgnoreCase(path, ".safetensors")) return FileFormat::kSafetensors;
  if (absl::EndsWithIgnoreCase(path, ".parquet") || absl::EndsWithIgnoreCase(path, ".pq")) {
    return FileFormat::kParquet;
  }
  return absl::EndsWithIgnoreCase(path, ".tar") ? FileFormat::kTar : FileFormat::kCsv;
}

}  // namespace muster
