#include "worker/data/images/image_list.h"

#include <algorithm>

#include <utf8_validity.h>

#include "absl/strings/match.h"
#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/spec/field_checks.h"
#include "common/storage/files.h"

namespace muster {

bool IsHiddenName(std::string_view name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir" ||
         absl::EqualsIgnoreCase(name, "Thumbs.db") || absl::EqualsIgnoreCase(name, "desktop.ini");
}

absl::StatusOr<int32_t> ImageList::AddLabel(std::string_view label) {
  constexpr size_t kMaxLabelBytes = 1000;
  if (label.empty()) return ListedImage::kNoLabel;
  if (label.size() > kMaxLabelBytes || !utf8_range::IsStructurallyValid(label)) {
    return Invalid(sources.back().path, ": has a label that is not UTF-8 of at most ",
                   kMaxLabelBytes, " bytes: ", Quoted(label));
  }
  const auto [entry, is_new] = label_indexes.try_emplace(label, labels.size());
  if (is_new) labels.emplace_back(label);
  return entry->second;
}

absl::Status ImageList::Add(ListedImage image) {
  if (std::ssize(images) == kMaxImages) {
    return Invalid(sources.back().path, ": takes the data past the limit of ", kMaxImages,
                   " images");
  }
  image.source = static_cast<int32_t>(sources.size()) - 1;
  images.push_back(std::move(image));
  return absl::OkStatus();
}

std::string ImageList::PathOf(const ListedImage& image) const {
  if (image.name.starts_with('/') || IsUrl(image.name)) return image.name;
  return JoinPath(sources[image.source].folder, image.name);
}

std::string ImageList::PlaceOf(const ListedImage& image) const {
  if (image.offset == ListedImage::kOwnFile) return PathOf(image);
  return absl::StrCat(sources[image.source].path, ": ", image.name);
}

absl::StatusOr<std::string> ImageList::Read(const ListedImage& image) const {
  if (image.size == ListedImage::kMissing) {
    return Invalid(PlaceOf(image), ": is missing, or is not a file");
  }
  if (image.size > kMaxImageFileBytes) {
    return Invalid(PlaceOf(image), ": is past the limit of ", kMaxImageFileBytes >> 20, " MiB");
  }
  if (image.size == 0) return "";
  if (image.offset != ListedImage::kOwnFile) {
    return sources[image.source].contents->Read(image.offset, image.size);
  }
  const std::string path = PathOf(image);
  absl::StatusOr<std::string> bytes = ReadFile(path, kMaxImageFileBytes);
  if (bytes.ok() && std::ssize(*bytes) == image.size) return bytes;
  const std::string_view problem = bytes.status().message();
  if (!bytes.ok() && IsStoreFailure(path, bytes.status())) return absl::UnavailableError(problem);
  const absl::StatusOr<FileFacts> facts = Examine(path);
  if (bytes.ok() || (facts.ok() && facts->size != image.size))
    return Refused(path, ": was changed");
  return Invalid(problem);
}

}  // namespace muster
