#include "common/base/storage_address.h"

#include <algorithm>
#include <filesystem>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "common/base/status.h"

namespace muster {
namespace {

bool FitsBucketName(char letter) {
  return absl::ascii_isalnum(letter) || absl::StrContains("._-", letter);
}

}  // namespace

bool IsUrl(std::string_view path) {
  const size_t end = path.find("://");
  return end != std::string_view::npos && end > 0 && path.find('/') > end;
}

absl::Status CheckAddress(std::string_view path) {
  if (!IsUrl(path)) return absl::OkStatus();
  if (!absl::ConsumePrefix(&path, kObjectScheme)) {
    return Invalid("a URL must start with s3://; use that, or a local or shared disk");
  }
  const std::string_view bucket = path.substr(0, path.find('/'));
  if (bucket.empty() || !std::ranges::all_of(bucket, FitsBucketName) ||
      path.find_first_of("?#") != std::string_view::npos) {
    return Invalid(
        "an address must be s3://BUCKET/KEY, with no user, password, port or options; set "
        "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL for the daemons instead");
  }
  for (const std::string_view part : absl::StrSplit(path, '/')) {
    // Some servers resolve these, which would lead out of a root.
    if (part.empty() || part == "." || part == ".." || absl::StrContains(part, '\\')) {
      return Invalid(R"(an s3:// address may have no \, and no part that is empty, "." or "..")");
    }
  }
  return absl::OkStatus();
}

std::string_view WithoutLastSlashes(std::string_view path) {
  const size_t least = IsObjectAddress(path) ? kObjectScheme.size() : 1;
  while (path.size() > least && path.back() == '/') path.remove_suffix(1);
  return path;
}

absl::StatusOr<std::string> AbsolutePath(const std::string& path) {
  if (IsUrl(path)) {
    MUSTER_RETURN_IF_ERROR(CheckAddress(WithoutLastSlashes(path)));
    return std::string(WithoutLastSlashes(path));
  }
  if (path.empty()) return Invalid("a path is empty");
  std::error_code error;
  std::string absolute = std::filesystem::absolute(path, error);
  if (error) return Invalid(path, ": ", error.message());
  return absolute;
}

bool IsBelow(std::string_view path, std::string_view folder) {
  return absl::ConsumePrefix(&path, folder) &&
         (path.empty() || path.front() == '/' || folder.ends_with('/'));
}

}  // namespace muster
