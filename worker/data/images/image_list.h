#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "common/formats/image_names.h"
#include "common/storage/pinned_file.h"
#include "muster/v1/job_spec.pb.h"

namespace muster {

inline constexpr int64_t kMaxImageFileBytes = int64_t{256} << 20;
inline constexpr int64_t kMaxImages = 50'000'000;

// Such as .DS_Store, or what macOS adds to an archive. `name` has no folder.
bool IsHiddenName(std::string_view name);

// A folder, a table or an archive that has or names images.
struct ImageSource {
  std::string path;
  // What the names of separate files are relative to.
  std::string folder;
  // Has the images that are not files of their own.
  std::shared_ptr<const RangeSource> contents;
};

struct ListedImage {
  static constexpr int32_t kNoLabel = -1;
  static constexpr int64_t kOwnFile = -1;
  static constexpr int64_t kMissing = -1;

  std::string name;
  int32_t source = 0;
  // An index into the list's `labels`.
  int32_t label = kNoLabel;
  // In the source's `contents`.
  int64_t offset = kOwnFile;
  int64_t size = kMissing;
};

// Where the images of a split are, and how their labels are spelt. No image has been read.
struct ImageList {
  // Returns the index of `label`, or kNoLabel if it is empty.
  absl::StatusOr<int32_t> AddLabel(std::string_view label);
  // The image belongs to the last of `sources`.
  absl::Status Add(ListedImage image);

  std::string PathOf(const ListedImage& image) const;
  // Returns its path, or else its archive and its name in that.
  std::string PlaceOf(const ListedImage& image) const;
  // UNAVAILABLE: the store has failed. INVALID_ARGUMENT: the image cannot be read. Any other error
  // means that it has changed since it was listed.
  absl::StatusOr<std::string> Read(const ListedImage& image) const;

  std::vector<ImageSource> sources;
  std::vector<ListedImage> images;
  std::vector<std::string> labels;
  absl::flat_hash_map<std::string, int32_t> label_indexes;
  // Set if they are names of classes even where they look like numbers.
  bool labels_are_names = false;
  // The classes in their order, if the files state that.
  std::vector<std::string> stated_classes;
};

struct ListingRequest {
  const v1::Data& data;
  bool labelled;
  bool is_for_training;
  std::vector<std::string>& notices;
};

// Each of these adds one source and its images to `list`.

// `path` is a folder of class folders, any folder if no labels are needed, or one image.
absl::Status ListImageFolder(const std::string& path, const ListingRequest& request,
                             ImageList& list);
// Whether the first file below the folder, other than descriptions, is an image.
bool IsImageFolder(const std::string& path);

// `path` is a WebDataset archive.
absl::Status ListImageTar(const std::string& path, const ListingRequest& request, ImageList& list);

// `path` is CSV with a column of paths.
absl::Status ListImageCsv(const std::string& path, const ListingRequest& request, ImageList& list);

// `path` is Parquet with a column of paths or of encoded images.
absl::Status ListImageParquet(const std::string& path, const ListingRequest& request,
                              ImageList& list);
// Whether it has a column of images that is not excluded, as Hugging Face's data sets store them.
bool HasEncodedImages(const std::string& path, const v1::Data& data);

}  // namespace muster
