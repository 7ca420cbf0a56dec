#include "worker/data/images/table_images.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_replace.h"
#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/spec/field_checks.h"
#include "common/storage/files.h"
#include "common/storage/in_parallel.h"
#include "worker/data/table/cell.h"

namespace muster {

absl::StatusOr<ImageColumns> FindImageColumns(const ColumnNames& names,
                                              const std::vector<bool>& holds_images,
                                              const ListingRequest& request) {
  ImageColumns columns;
  if (request.labelled) {
    const std::string& label = request.data.label();
    MUSTER_ASSIGN_OR_RETURN(columns.label,
                            names.Find(label.empty() ? "label" : label, "data.label"));
  }
  if (const std::string& named = request.data.images().column(); !named.empty()) {
    MUSTER_ASSIGN_OR_RETURN(columns.image, names.Find(named, "data.images.column"));
    return columns;
  }
  if (const auto count = std::ranges::count(holds_images, true); count != 1) {
    return Invalid(names.place(), ": has ", count, " columns of images or of their file names; ",
                   "name the one to use in data.images.column");
  }
  columns.image = std::ranges::find(holds_images, true) - holds_images.begin();
  return columns;
}

void AddTableSource(const std::string& path, ImageList& list) {
  list.sources.push_back({.path = path, .folder = path.substr(0, path.rfind('/') + 1)});
}

std::string NameInCell(std::string_view cell) {
  std::string name = absl::StrReplaceAll(TrimCell(cell), {{"\\", "/"}});
  return IsUrl(name) ? name : std::filesystem::path(name).lexically_normal().string();
}

absl::Status ExamineImageFiles(size_t first, ImageList& list) {
  return InParallel(list.images.size() - first, [&](size_t index) -> absl::Status {
    ListedImage& image = list.images[first + index];
    if (image.offset != ListedImage::kOwnFile) return absl::OkStatus();
    const std::string path = list.PathOf(image);
    MUSTER_RETURN_IF_ERROR(At(list.sources.back().path, CheckAddress(path)));
    MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(path));
    if (facts.kind == FileFacts::kFile) image.size = facts.size;
    return absl::OkStatus();
  });
}

}  // namespace muster
