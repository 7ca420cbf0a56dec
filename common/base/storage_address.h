// Paths and s3:// addresses as text. Nothing here opens a file.
#pragma once

#include <string>
#include <string_view>

#include <absl/status/statusor.h>

namespace muster {

inline constexpr std::string_view kObjectScheme = "s3://";

bool IsUrl(std::string_view path);
inline bool IsObjectAddress(std::string_view path) { return path.starts_with(kObjectScheme); }

// Refuses a URL that is not a plain s3://BUCKET/KEY. The message never quotes it, since it may hold
// a secret.
absl::Status CheckAddress(std::string_view path);

std::string_view WithoutLastSlashes(std::string_view path);
// Checks a path or an address from a command line, and makes it absolute.
absl::StatusOr<std::string> AbsolutePath(const std::string& path);

// Whether `path` is `folder` or lies below it, going by their names alone.
bool IsBelow(std::string_view path, std::string_view folder);

}  // namespace muster
