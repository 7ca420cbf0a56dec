#include "server/cli/staging.h"

#include <fnmatch.h>

#include <array>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <memory>

#include <absl/cleanup/cleanup.h>
#include <absl/log/absl_check.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <openssl/evp.h>

#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/base/text.h"
#include "common/formats/checkpoint_search.h"
#include "common/formats/image_names.h"
#include "common/formats/weight_shards.h"
#include "common/machine/process.h"
#include "common/storage/files.h"
#include "common/storage/in_parallel.h"

namespace muster {
namespace {

// A link to a folder above it would have no end.
constexpr int kMaxFolderDepth = 16;
constexpr size_t kStagedBlockBytes = 1 << 20;

class Sha256 {
 public:
  Sha256() { ABSL_CHECK(EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr)); }

  void Add(std::string_view bytes) {
    ABSL_CHECK(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()));
  }

  std::string Finish() {
    std::array<unsigned char, 32> digest{};
    ABSL_CHECK(EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr));
    return absl::BytesToHexString(std::string(digest.begin(), digest.end()));
  }

 private:
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free};
};

// Gives a regular file to `use` in blocks, and returns its digest.
absl::StatusOr<std::string> ReadAndHash(const std::string& path, Append use) {
  MUSTER_RETURN_IF_ERROR(OpenFile(path).status());
  std::ifstream file(path, std::ios::binary);
  Sha256 hash;
  std::string block(kStagedBlockBytes, '\0');
  while (file.read(block.data(), kStagedBlockBytes).gcount() > 0) {
    const std::string_view bytes(block.data(), file.gcount());
    hash.Add(bytes);
    MUSTER_RETURN_IF_ERROR(use(bytes));
  }
  if (!file.eof() || file.bad()) return Refused(path, ": cannot be read");
  return hash.Finish();
}

std::string FolderOf(const std::string& path) { return std::filesystem::path(path).parent_path(); }
std::string NameOf(const std::string& path) { return std::filesystem::path(path).filename(); }

// What says a file's format, as ".csv.gz" does.
std::string EndingOf(const std::string& path) {
  const std::filesystem::path file(path);
  const std::string last = file.extension();
  return absl::EqualsIgnoreCase(last, ".gz") ? file.stem().extension().string() + last : last;
}

// No job reads a hidden file, and it may be a secret or a repository.
absl::StatusOr<std::vector<std::string>> VisibleNames(const std::string& folder) {
  MUSTER_ASSIGN_OR_RETURN(std::vector<std::string> names, ListFolder(folder));
  std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
  return names;
}

// Adds `name`, or the files below it, as paths that start at `root`.
absl::Status ListFilesBelow(const std::string& root, const std::string& name, int depth,
                            std::vector<std::string>& files) {
  const std::string path = JoinPath(root, name);
  if (!IsFolder(path)) {
    files.push_back(name);
    return absl::OkStatus();
  }
  if (depth == kMaxFolderDepth)
    return Invalid(path, ": is more than ", kMaxFolderDepth, " folders deep; look for a link");
  MUSTER_ASSIGN_OR_RETURN(std::vector<std::string> names, VisibleNames(path));
  // An object store would drop it, and with it perhaps a class.
  if (names.empty() && depth == 0 && !NameOf(path).starts_with('_')) {
    return Invalid(path, ": is an empty folder, which cannot be copied");
  }
  // No job reads what lies between the images of a class.
  if (std::ranges::any_of(names, IsImageName)) {
    std::erase_if(names, [&](const std::string& it) {
      return !IsImageName(it) && !IsFolder(JoinPath(path, it));
    });
  }
  for (const std::string& inner : names)
    MUSTER_RETURN_IF_ERROR(ListFilesBelow(root, JoinPath(name, inner), depth + 1, files));
  return absl::OkStatus();
}

// The pool may have it all the same, and otherwise its workers will say so.
absl::Status LeaveAbsent(const std::string& path) {
  std::cerr << Printable(path) << " is not on this machine, so the pool must have it\n";
  return absl::OkStatus();
}

bool IsTextTable(const std::string& path) {
  const std::string ending = absl::AsciiStrToLower(EndingOf(path));
  return ending.starts_with(".csv") || ending.starts_with(".tsv") || ending.starts_with(".txt");
}

}  // namespace

absl::Status Stager::Redirect(v1::JobSpec& spec) {
  v1::Data& data = *spec.mutable_data();
  std::vector lists = {data.mutable_train(), data.mutable_validation()};
  for (v1::Data::Source& source : *data.mutable_mix()) lists.push_back(source.mutable_train());
  for (auto* paths : lists) {
    for (std::string& path : *paths) MUSTER_RETURN_IF_ERROR(RedirectRows(path, data.has_images()));
  }
  v1::Model& model = *spec.mutable_model();
  if (model.has_exported()) {
    MUSTER_RETURN_IF_ERROR(RedirectArchive(*model.mutable_exported()->mutable_path()));
    MUSTER_RETURN_IF_ERROR(RedirectFile(*model.mutable_exported()->mutable_evaluation_path()));
  }
  MUSTER_RETURN_IF_ERROR(RedirectWeights(*model.mutable_initial_weights()));
  // A job that goes on in place must find its checkpoint in its own output.
  if (IsBelow(spec.resume_from(), spec.output())) return absl::OkStatus();
  return RedirectCheckpoint(*spec.mutable_resume_from());
}

bool Stager::NeedsCopy(const std::string& path) const {
  return !path.empty() && !IsUrl(path) && !IsBelow(path, place_);
}

absl::Status Stager::RedirectRows(std::string& path, bool are_images) {
  if (!NeedsCopy(path)) return absl::OkStatus();
  MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(path));
  if (are_images && !facts.is_folder() && IsTextTable(path)) {
    return Invalid(path,
                   ": is a table of paths to images, which are not copied with it; put the table "
                   "and its images where the pool reads them, or use class folders or tar files");
  }
  const std::string pattern = facts.is_folder() ? "*" : NameOf(path);
  const bool is_pattern = !facts.exists() && pattern.find_first_of("*?[") != std::string::npos;
  if (!facts.is_folder() && !is_pattern) return RedirectFile(path);

  const std::string folder = is_pattern ? FolderOf(path) : path;
  if (!IsObjectAddress(place_) && facts.is_folder() && IsWithin(place_, folder))
    return Invalid(place_, " lies within ", folder, ", which would be copied into itself");
  MUSTER_ASSIGN_OR_RETURN(std::vector<std::string> names, VisibleNames(folder));
  std::erase_if(names, [&](const std::string& name) {
    return fnmatch(pattern.c_str(), name.c_str(), 0) != 0;
  });
  if (names.empty()) return LeaveAbsent(path);
  MUSTER_ASSIGN_OR_RETURN(const std::string copy, AddTogether(folder, names));
  path = is_pattern ? JoinPath(copy, pattern) : copy;
  return absl::OkStatus();
}

absl::Status Stager::RedirectArchive(std::string& path) {
  // An archive names the evaluation graph that `muster.export` has written beside it.
  const std::string second = std::filesystem::path(path).replace_extension(".eval.pt2");
  if (!NeedsCopy(path) || !Exists(path) || !Exists(second)) return RedirectFile(path);
  MUSTER_ASSIGN_OR_RETURN(const std::string copy,
                          AddTogether(FolderOf(path), {NameOf(path), NameOf(second)}));
  path = JoinPath(copy, NameOf(path));
  return absl::OkStatus();
}

absl::Status Stager::RedirectWeights(std::string& path) {
  if (!NeedsCopy(path) || !Exists(path) || !IsShardIndex(path)) return RedirectFile(path);
  MUSTER_ASSIGN_OR_RETURN(std::vector<std::string> names, WeightShards(path));
  std::ranges::transform(names, names.begin(), NameOf);
  names.push_back(NameOf(path));
  MUSTER_ASSIGN_OR_RETURN(const std::string copy, AddTogether(FolderOf(path), names));
  path = JoinPath(copy, NameOf(path));
  return absl::OkStatus();
}

absl::Status Stager::RedirectCheckpoint(std::string& path) {
  if (!NeedsCopy(path)) return absl::OkStatus();
  if (!Exists(path)) return LeaveAbsent(path);
  const auto notice = [](const std::string& text) { std::cerr << Printable(text) << '\n'; };
  MUSTER_ASSIGN_OR_RETURN(const FoundCheckpoint found, FindResumePoint(path, notice));
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, VisibleNames(found.folder));
  MUSTER_ASSIGN_OR_RETURN(path, AddTogether(found.folder, names));
  return absl::OkStatus();
}

absl::Status Stager::RedirectFile(std::string& path) {
  if (!NeedsCopy(path)) return absl::OkStatus();
  MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(path));
  if (!facts.exists()) return LeaveAbsent(path);
  MUSTER_ASSIGN_OR_RETURN(const File file, Describe(path));
  const std::string folder = JoinPath(place_, file.digest);
  // The copy keeps its name for the workers' messages, but a renamed file is not copied again.
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(folder));
  const auto same = std::ranges::find(names, EndingOf(path), EndingOf);
  const bool has_own = std::ranges::count(names, NameOf(path)) > 0;
  path = JoinPath(folder, has_own || same == names.end() ? NameOf(path) : *same);
  copies_[path] = file;
  return absl::OkStatus();
}

absl::StatusOr<std::string> Stager::AddTogether(const std::string& folder,
                                                const std::vector<std::string>& names) {
  std::vector<std::string> files;
  for (const std::string& name : names)
    MUSTER_RETURN_IF_ERROR(ListFilesBelow(folder, name, /*depth=*/0, files));
  Sha256 hash;
  for (const std::string& name : files) {
    MUSTER_ASSIGN_OR_RETURN(const File file, Describe(JoinPath(folder, name)));
    hash.Add(absl::StrCat(file.digest, " ", name.size(), " ", name, "\n"));
  }
  const std::string copy = JoinPath(place_, hash.Finish());
  for (const std::string& name : files)
    copies_[JoinPath(copy, name)] = described_.at(JoinPath(folder, name));
  return copy;
}

absl::StatusOr<Stager::File> Stager::Describe(const std::string& path) {
  if (const auto known = described_.find(path); known != described_.end()) return known->second;
  File file{.source = path};
  const auto count = [&](std::string_view bytes) {
    file.size += std::ssize(bytes);
    return absl::OkStatus();
  };
  MUSTER_ASSIGN_OR_RETURN(file.digest, ReadAndHash(path, count));
  return described_[path] = file;
}

absl::Status Stager::Copy() const {
  const std::vector<std::pair<std::string, File>> copies(copies_.begin(), copies_.end());
  std::atomic<int64_t> files = 0;
  std::atomic<int64_t> bytes = 0;
  MUSTER_RETURN_IF_ERROR(InParallel(copies.size(), [&](size_t index) -> absl::Status {
    const auto& [target, file] = copies[index];
    MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(target));
    if (facts.exists() && facts.size == file.size) return absl::OkStatus();
    ++files;
    bytes += file.size;
    return CopyFile(file, target);
  }));
  std::cerr << absl::StrFormat("copied %d of %d files (%.1f MB) to %s\n", files.load(),
                               copies.size(), static_cast<double>(bytes) / 1e6, Printable(place_));
  return absl::OkStatus();
}

absl::Status Stager::CopyFile(const File& file, const std::string& target) const {
  const auto produce = [&](Append append) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(const std::string digest, ReadAndHash(file.source, append));
    if (digest == file.digest) return absl::OkStatus();
    return Refused(file.source, ": has changed while it was being copied; try again");
  };
  if (IsObjectAddress(target)) return StreamToFile(target, produce);
  MUSTER_RETURN_IF_ERROR(CreateFolders(FolderOf(target)));
  // What a killed copy leaves must not lie among the files that a job reads.
  const std::string partial = JoinPath(place_, ".partial-" + NewId());
  const absl::Cleanup remove_partial = [&] { Remove(partial).IgnoreError(); };
  MUSTER_RETURN_IF_ERROR(StreamToFile(partial, produce));
  return Move(partial, target);
}

}  // namespace muster
