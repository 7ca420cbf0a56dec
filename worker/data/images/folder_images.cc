#include <algorithm>
#include <map>
#include <optional>
#include <span>

#include "absl/strings/match.h"
#include "common/base/status.h"
#include "common/storage/files.h"
#include "worker/data/file_format.h"
#include "worker/data/images/image_list.h"

namespace muster {
namespace {

// Deeper folders are likely to be links that lead in a circle.
constexpr int kMaxFolderDepth = 16;

absl::StatusOr<std::vector<FolderEntry>> VisibleEntries(const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(std::vector<FolderEntry> entries, ExamineFolder(path));
  std::erase_if(entries, [](const FolderEntry& entry) { return IsHiddenName(entry.name); });
  return entries;
}

bool IsImageEntry(const FolderEntry& entry) {
  return !entry.facts.is_folder() && IsImageName(entry.name);
}

bool IsFolderEntry(const FolderEntry& entry) { return entry.facts.is_folder(); }

// Adds the images below one folder to a list, in the order of torchvision's ImageFolder.
class FolderWalk {
 public:
  FolderWalk(const std::string* root, ImageList* list) : root_(root), list_(list) {}

  // `name` is relative to the root, and empty for the root itself.
  absl::Status Walk(const std::string& name, int depth = 0) {
    const std::string path = name.empty() ? *root_ : JoinPath(*root_, name);
    if (depth > kMaxFolderDepth) {
      return Invalid(path, ": is past the limit of ", kMaxFolderDepth,
                     " folders within each other");
    }
    MUSTER_ASSIGN_OR_RETURN(std::vector<FolderEntry> entries, VisibleEntries(path));
    std::ranges::stable_sort(entries, {}, IsFolderEntry);
    for (const FolderEntry& entry : entries) {
      std::string inner = name.empty() ? entry.name : JoinPath(name, entry.name);
      if (entry.facts.is_folder()) {
        MUSTER_RETURN_IF_ERROR(Walk(inner, depth + 1));
      } else if (IsImageName(entry.name)) {
        const bool is_file = entry.facts.kind == FileFacts::kFile;
        MUSTER_RETURN_IF_ERROR(
            list_->Add({.name = std::move(inner),
                        .size = is_file ? entry.facts.size : ListedImage::kMissing}));
      } else if (others_++ == 0) {
        first_other_ = inner;
      }
    }
    return absl::OkStatus();
  }

  void AddNotice(std::vector<std::string>& notices) const {
    if (others_ == 0) return;
    notices.push_back(absl::StrCat(*root_, ": passed over ", first_other_,
                                   others_ > 1 ? absl::StrCat(" and ", others_ - 1, " more") : "",
                                   ", not named as images are"));
  }

 private:
  const std::string* root_;
  ImageList* list_;
  int64_t others_ = 0;
  std::string first_other_;
};

// Whether two of the folders have no images of their own, and several folders of the same names.
bool HaveSameClasses(const std::string& path, std::span<const FolderEntry> entries) {
  constexpr int64_t kMostSplits = 5;
  if (std::ranges::count_if(entries, IsFolderEntry) > kMostSplits) return false;
  std::map<std::string, int> holders;
  for (const FolderEntry& entry : entries) {
    if (!IsFolderEntry(entry)) continue;
    const auto inner = VisibleEntries(JoinPath(path, entry.name));
    if (!inner.ok() || std::ranges::any_of(*inner, IsImageEntry)) return false;
    for (const FolderEntry& folder : *inner) holders[folder.name] += IsFolderEntry(folder) ? 1 : 0;
  }
  return std::ranges::count_if(holders, [](const auto& it) { return it.second > 1; }) > 1;
}

absl::Status CheckHoldsClasses(const std::string& path, std::span<const FolderEntry> entries,
                               bool may_be_splits) {
  if (const auto loose = std::ranges::find_if(entries, IsImageEntry); loose != entries.end()) {
    return Invalid(JoinPath(path, loose->name), ": is in no class's folder below ", path,
                   "; name the folder that holds the class folders, or list the images in a table");
  }
  const auto has = [&](std::initializer_list<const char*> names) {
    return std::ranges::any_of(entries, [&](const FolderEntry& entry) {
      const auto fits = [&](const char* name) { return absl::EqualsIgnoreCase(entry.name, name); };
      return IsFolderEntry(entry) && std::ranges::any_of(names, fits);
    });
  };
  // A class may well be named "train", but hardly beside one of these.
  const bool named_so =
      has({"train", "training"}) && has({"val", "valid", "validation", "dev", "test", "testing"});
  if (may_be_splits && (named_so || HaveSameClasses(path, entries))) {
    return Invalid(path, ": holds the splits of a data set, which would become its classes; name ",
                   "its folder for training in data.train, or list the classes in data.categories");
  }
  return absl::OkStatus();
}

absl::Status ListOneImage(const std::string& path, const FileFacts& facts,
                          const ListingRequest& request, ImageList& list) {
  if (request.labelled) return Invalid(path, ": has no label; name a folder of class folders");
  const size_t slash = path.rfind('/');
  list.sources.back().folder = path.substr(0, slash + 1);
  return list.Add({.name = path.substr(slash + 1),
                   .size = facts.exists() ? facts.size : ListedImage::kMissing});
}

// Unset if the folder has nothing to judge by.
std::optional<bool> LeadsToImage(const std::string& path, int depth) {
  const absl::StatusOr<std::vector<FolderEntry>> entries = VisibleEntries(path);
  if (!entries.ok() || depth > kMaxFolderDepth) return false;
  const auto is_table = [](const FolderEntry& entry) {
    return FormatOf(entry.name) != FileFormat::kCsv;
  };
  if (std::ranges::any_of(*entries, IsImageEntry)) {
    return depth > 0 || std::ranges::none_of(*entries, is_table);
  }
  for (const FolderEntry& entry : *entries) {
    if (!IsFolderEntry(entry)) continue;
    if (const auto found = LeadsToImage(JoinPath(path, entry.name), depth + 1)) return found;
  }
  return std::nullopt;
}

}  // namespace

bool IsImageFolder(const std::string& path) {
  return IsFolder(path) && LeadsToImage(path, 0).value_or(false);
}

absl::Status ListImageFolder(const std::string& path, const ListingRequest& request,
                             ImageList& list) {
  list.sources.push_back({.path = path, .folder = path});
  MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(path));
  if (!facts.is_folder()) return ListOneImage(path, facts, request, list);
  FolderWalk walk(&path, &list);
  if (!request.labelled) {
    MUSTER_RETURN_IF_ERROR(walk.Walk(""));
    walk.AddNotice(request.notices);
    return absl::OkStatus();
  }

  list.labels_are_names = true;
  MUSTER_ASSIGN_OR_RETURN(const std::vector<FolderEntry> entries, VisibleEntries(path));
  MUSTER_RETURN_IF_ERROR(CheckHoldsClasses(
      path, entries, request.is_for_training && request.data.categories().empty()));
  for (const FolderEntry& entry : entries) {
    if (!IsFolderEntry(entry)) continue;
    const size_t before = list.images.size();
    MUSTER_RETURN_IF_ERROR(walk.Walk(entry.name));
    // Its number would depend on whether it counts. Declared classes have their numbers already.
    if (list.images.size() == before && request.is_for_training &&
        request.data.categories().empty()) {
      return Invalid(JoinPath(path, entry.name), ": is a class without images; remove the folder");
    }
    for (ListedImage& image : std::span(list.images).subspan(before)) {
      MUSTER_ASSIGN_OR_RETURN(image.label, list.AddLabel(entry.name));
    }
  }
  walk.AddNotice(request.notices);
  return absl::OkStatus();
}

}  // namespace muster
