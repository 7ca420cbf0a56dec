#include "worker/data/images/image_files.h"

#include <algorithm>

#include <absl/strings/str_join.h>

#include "absl/crc/crc32c.h"
#include "absl/strings/match.h"
#include "common/base/status.h"
#include "common/storage/files.h"
#include "common/storage/in_parallel.h"
#include "worker/data/data_limits.h"
#include "worker/data/file_format.h"
#include "worker/data/images/image_dataset.h"
#include "worker/data/images/image_format.h"
#include "worker/data/images/image_labels.h"
#include "worker/data/labels.h"
#include "worker/data/model_fit.h"
#include "worker/data/pixels/transform.h"

namespace muster {
namespace {

using stored::v1::Preprocessing;

constexpr int64_t kMaxDamagedNamed = 20;

bool TakesImageLabels(const DataRequest& request) {
  return request.labelled || (request.needs != nullptr && request.needs->inputs.size() == 2);
}

bool IsPackedArchive(std::string_view path) {
  return std::ranges::any_of(std::array{".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst"},
                             [&](const char* end) { return absl::EndsWithIgnoreCase(path, end); });
}

absl::Status CheckImageJob(const DataRequest& request) {
  const v1::Data& data = request.spec->data();
  // A site may open its files only while it loads them, and images are read as they are needed.
  for (const auto& [field, is_set] : {std::pair{"private", data.has_private_()},
                                      {"standardize", data.standardize()},
                                      {"exclude", !data.exclude().empty()},
                                      {"categorical", !data.categorical().empty()},
                                      {"sequence_length", data.has_sequence_length()}}) {
    if (is_set) return Invalid("data.", field, ": is not for images; remove it");
  }
  if (data.categories_size() > 1)
    return Invalid("data.categories: for images, list only the classes");
  if (request.needs == nullptr) return absl::OkStatus();
  const std::vector<InputNeed>& inputs = request.needs->inputs;
  if (inputs.empty() || inputs.size() > (request.spec->loss() == v1::MODEL ? 2 : 1) ||
      inputs.front().kind != InputKind::kFloating) {
    return Invalid(request.paths[0], ": holds images, so the model must take them as its first ",
                   "input, in floats, and nothing else but the label of `loss: model`");
  }
  return absl::OkStatus();
}

absl::StatusOr<ImageList> ListImages(const DataRequest& request, Notices& notices) {
  const ListingRequest listing{request.spec->data(), TakesImageLabels(request),
                               request.preprocessing == nullptr, notices};
  ImageList list;
  for (const std::string& path : request.paths) {
    const FileFormat format = FormatOf(path);
    if (IsFolder(path) || IsImageName(path)) {
      MUSTER_RETURN_IF_ERROR(ListImageFolder(path, listing, list));
    } else if (format == FileFormat::kTar) {
      MUSTER_RETURN_IF_ERROR(ListImageTar(path, listing, list));
    } else if (format == FileFormat::kParquet) {
      MUSTER_RETURN_IF_ERROR(ListImageParquet(path, listing, list));
    } else if (format == FileFormat::kSafetensors || IsPackedArchive(path)) {
      return Invalid(path,
                     ": cannot be read as images; name a folder, a table or a plain .tar file");
    } else {
      MUSTER_RETURN_IF_ERROR(ListImageCsv(path, listing, list));
    }
  }
  if (!list.images.empty()) return list;
  return Invalid(request.paths[0], ": has no JPEG, PNG or WebP images");
}

// Which rows there are must be known before the first step, so allowing damage costs a whole pass.
absl::Status LeaveOutDamaged(int allowed, ImageList& list, Notices& notices) {
  std::vector<absl::Status> damage(list.images.size());
  std::atomic<int64_t> count = 0;
  MUSTER_RETURN_IF_ERROR(InParallel(damage.size(), [&](size_t index) -> absl::Status {
    const ListedImage& image = list.images[index];
    if (count > allowed || (allowed == 0 && image.size > 0 && !IsNameOfOtherFormat(image.name)))
      return absl::OkStatus();
    const absl::StatusOr<std::string> bytes = list.Read(image);
    if (!bytes.ok() && !absl::IsInvalidArgument(bytes.status())) return bytes.status();
    damage[index] = bytes.ok() ? At(list.PlaceOf(image), CheckImage(*bytes)) : bytes.status();
    if (!damage[index].ok()) ++count;
    return absl::OkStatus();
  }));
  if (count > allowed) {
    const absl::Status& first = *std::ranges::find_if_not(damage, &absl::Status::ok);
    return Invalid(first.message(),
                   allowed == 0 ? "" : absl::StrCat(", and more than ", allowed, " are damaged"),
                   "; replace it, or raise data.images.max_damaged");
  }
  std::vector<ListedImage> sound;
  for (size_t index = 0; index < damage.size(); ++index) {
    if (damage[index].ok()) {
      sound.push_back(std::move(list.images[index]));
    } else if (std::cmp_less(index - sound.size(), kMaxDamagedNamed)) {
      notices.push_back(absl::StrCat("left out ", damage[index].message()));
    }
  }
  if (count > kMaxDamagedNamed)
    notices.push_back(absl::StrCat("left out ", count.load(), " images in all"));
  list.images = std::move(sound);
  return absl::OkStatus();
}

std::string DescribeClasses(std::span<const std::string> classes) {
  constexpr size_t kShown = 10;
  return absl::StrCat("the images have ", classes.size(), " classes: ",
                      absl::StrJoin(classes.first(std::min(classes.size(), kShown)), ", "),
                      classes.size() > kShown ? ", ..." : "");
}

// For labels that are numbers of classes.
absl::StatusOr<int32_t> CountImageClasses(const ImageList& list, const v1::Data& data,
                                          Notices& notices) {
  const ValueRule rule =
      LabelRule(v1::CROSS_ENTROPY, data.has_classes() ? data.classes() : kMaxClasses,
                /*is_table=*/false);
  MUSTER_ASSIGN_OR_RETURN(const std::vector<double> labels, ReadImageLabels(list, data, {}, rule));
  ClassCounter counter(data, /*is_table=*/false);
  for (const double label : labels) MUSTER_RETURN_IF_ERROR(counter.Add(label));
  return counter.Count(notices);
}

// The DataFiles for images, of which it holds only the list.
class ImageFiles final : public DataFiles {
 public:
  ImageFiles(DataRequest request, ImageList list)
      : request_(std::move(request)), list_(std::make_shared<const ImageList>(std::move(list))) {
    auto next = list_->images.begin();
    for (int32_t source = 0; source < std::ssize(list_->sources); ++source) {
      places_.StartFile(list_->sources[source].path);
      for (; next != list_->images.end() && next->source == source; ++next) places_.AddRows(1);
    }
  }

  const RowPlaces& places() const override { return places_; }

  absl::StatusOr<std::vector<Moments>> Measure(const RowList& /*rows*/) const override {
    return std::vector<Moments>();
  }

  // The classes are those of all rows, so that holding some out does not change the model.
  absl::StatusOr<Preprocessing> Fit(const RowList& /*rows*/, std::span<const Moments> /*moments*/,
                                    Notices& notices) const override {
    const v1::JobSpec& spec = *request_.spec;
    Preprocessing result;
    MUSTER_ASSIGN_OR_RETURN(*result.mutable_images(),
                            FitImageFormat(spec.data().images(), request_.needs));
    if (!TakesImageLabels(request_)) return result;
    MUSTER_ASSIGN_OR_RETURN(const auto classes, FindImageClasses(*list_, spec));
    result.mutable_label()->mutable_classes()->Assign(classes.begin(), classes.end());
    if (!classes.empty()) notices.push_back(DescribeClasses(classes));
    if (request_.needs != nullptr) return result;

    const int64_t inputs = int64_t{3} * result.images().size() * result.images().size();
    if (inputs > kMaxWidth) {
      return Invalid("data.images.size: makes ", inputs, " inputs, and the limit is ", kMaxWidth);
    }
    result.set_inputs(static_cast<int32_t>(inputs));
    result.set_outputs(spec.loss() == v1::CROSS_ENTROPY ? static_cast<int32_t>(classes.size()) : 1);
    if (result.outputs() > 0) return result;
    MUSTER_ASSIGN_OR_RETURN(const int32_t count, CountImageClasses(*list_, spec.data(), notices));
    result.set_outputs(count);
    return result;
  }

  absl::StatusOr<Encoded> Encode(const RowList& rows, const Preprocessing& preprocessing,
                                 Notices& /*notices*/) const override {
    const v1::JobSpec& spec = *request_.spec;
    MUSTER_RETURN_IF_ERROR(CheckSavedImageFormat(preprocessing.images()));
    MUSTER_ASSIGN_OR_RETURN(const auto wanted, At(request_.paths[0], FieldNeeds(preprocessing)));
    ImageDatasetParts parts{.list = list_,
                            .rows = rows,
                            .format = preprocessing.images(),
                            .augment = spec.data().images().augment(),
                            .seed = spec.seed()};
    for (const FieldNeed& need : wanted) parts.fields.push_back(need.field);
    if (TakesImageLabels(request_)) {
      ValueRule rule = wanted.back().rule;
      rule.ignorable = false;
      if (const int classes = preprocessing.label().classes_size(); classes - 1 > rule.most) {
        return Invalid(request_.paths[0], ": has ", classes, " classes, but the model has ",
                       rule.most + 1, "; use cross_entropy with an output for each");
      }
      MUSTER_ASSIGN_OR_RETURN(parts.labels,
                              ReadImageLabels(*list_, spec.data(), preprocessing.label(), rule));
    }
    const uint32_t crc32c = ChecksumOf(parts);
    return Encoded{.examples = MakeImageDataset(std::move(parts)), .crc32c = crc32c};
  }

 private:
  absl::StatusOr<std::vector<FieldNeed>> FieldNeeds(const Preprocessing& preprocessing) const {
    const v1::JobSpec& spec = *request_.spec;
    const int64_t size = preprocessing.images().size();
    const int64_t channels = preprocessing.images().mean_size();
    std::vector<FieldNeed> wanted(TakesImageLabels(request_) ? 2 : 1);
    if (request_.needs == nullptr) {
      wanted.back().field =
          spec.loss() == v1::CROSS_ENTROPY ? Field{.integer = true} : Field{.shape = {1}};
      wanted.back().rule = LabelRule(spec.loss(), preprocessing.outputs(), /*is_table=*/false);
      wanted.front().field = {.shape = {channels * size * size}};
      return wanted;
    }
    const ModelNeeds& needs = *request_.needs;
    ModelFit fit(/*is_table=*/false);
    const ModelFit::Shape shape = needs.inputs[0].shape.size() == 1
                                      ? ModelFit::Shape{channels * size * size}
                                      : ModelFit::Shape{channels, size, size};
    MUSTER_ASSIGN_OR_RETURN(
        wanted[0], At(absl::StrCat("its images become [", channels, ", ", size, ", ", size, "]"),
                      fit.Input(needs.inputs[0], shape)));
    if (wanted.size() == 1) return wanted;
    MUSTER_ASSIGN_OR_RETURN(wanted[1], At("an image has one label",
                                          request_.labelled ? fit.Label(spec, needs.output, {})
                                                            : fit.Input(needs.inputs[1], {})));
    return wanted;
  }

  // Reading every image would take as long as an epoch, so their sizes stand for their contents.
  uint32_t ChecksumOf(const ImageDatasetParts& parts) const {
    absl::crc32c_t crc{0};
    for (int64_t row = 0; row < parts.rows.size(); ++row) {
      const ListedImage& image = list_->images[parts.rows[row]];
      const double label = parts.labels.empty() ? 0 : parts.labels[image.label];
      crc = absl::ExtendCrc32c(crc, absl::StrCat(image.size, " ", label, "\n"));
    }
    return static_cast<uint32_t>(crc);
  }

  DataRequest request_;
  std::shared_ptr<const ImageList> list_;
  RowPlaces places_;
};

}  // namespace

bool HoldsImages(const DataRequest& request) {
  if (request.preprocessing != nullptr) return request.preprocessing->has_images();
  const std::string& path = request.paths.front();
  const v1::Data& data = request.spec->data();
  return data.has_images() || FormatOf(path) == FileFormat::kTar || IsPackedArchive(path) ||
         IsImageName(path) || IsFolder(path) ||
         (FormatOf(path) == FileFormat::kParquet && HasEncodedImages(path, data));
}

absl::StatusOr<std::unique_ptr<DataFiles>> OpenImages(const DataRequest& request,
                                                      Notices& notices) {
  MUSTER_RETURN_IF_ERROR(CheckImageJob(request));
  MUSTER_ASSIGN_OR_RETURN(ImageList list, ListImages(request, notices));
  MUSTER_RETURN_IF_ERROR(
      LeaveOutDamaged(request.spec->data().images().max_damaged(), list, notices));
  return std::make_unique<ImageFiles>(request, std::move(list));
}

absl::StatusOr<std::vector<std::string>> NameImageClasses(const DataRequest& request) {
  Notices for_the_job_to_give;
  MUSTER_ASSIGN_OR_RETURN(const ImageList list, ListImages(request, for_the_job_to_give));
  MUSTER_ASSIGN_OR_RETURN(std::vector<std::string> names, FindImageClasses(list, *request.spec));
  if (!names.empty()) return names;
  MUSTER_ASSIGN_OR_RETURN(const int32_t count,
                          CountImageClasses(list, request.spec->data(), for_the_job_to_give));
  while (std::ssize(names) < count) names.push_back(absl::StrCat(names.size()));
  return names;
}

}  // namespace muster
