#include "worker/data/images/image_dataset.h"

#include <algorithm>
#include <mutex>

#include "absl/log/absl_check.h"
#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/machine/limits.h"
#include "common/spec/images_spec.h"
#include "common/storage/in_parallel.h"
#include "worker/data/images/decode_queue.h"
#include "worker/data/pixels/transform.h"

namespace muster {
namespace {

constexpr size_t kBytesDecodedAhead = size_t{256} << 20;
constexpr size_t kMaxImagesAhead = 1 << 14;
constexpr int kMaxDecodingThreads = 64;

class ImageDataset final : public Dataset, ImageRows {
 public:
  explicit ImageDataset(ImageDatasetParts parts)
      : parts_(std::move(parts)), queue_(QueueOptions()) {}

  int64_t rows() const override { return parts_.rows.size(); }
  const std::vector<Field>& fields() const override { return parts_.fields; }
  const ImageRows* images() const override { return this; }

  void Gather(size_t field, std::span<const int64_t> rows, void* values) const override {
    ABSL_CHECK_EQ(field, 1U);
    for (size_t at = 0; at < rows.size(); ++at) {
      const double label = parts_.labels[ImageOf(rows[at]).label];
      if (parts_.fields[field].integer) {
        static_cast<int64_t*>(values)[at] = static_cast<int64_t>(label);
      } else {
        static_cast<float*>(values)[at] = static_cast<float>(label);
      }
    }
  }

  absl::Status CheckUnchanged(std::span<const int64_t> /*rows*/) const override {
    const std::scoped_lock lock(mutex_);
    return failure_;
  }

  const v1::Images& format() const override { return parts_.format; }

  std::string NameOf(int64_t row) const override {
    const ListedImage& image = ImageOf(row);
    const std::vector<ImageSource>& sources = parts_.list->sources;
    if (image.offset == ListedImage::kOwnFile || sources.size() == 1) return image.name;
    const std::string& archive = sources[image.source].path;
    return absl::StrCat(archive.substr(archive.rfind('/') + 1), "/", image.name);
  }

  void Prefetch(std::span<const int64_t> rows, Augmented epoch) const override {
    queue_.Prefetch(rows, epoch);
  }

  void GatherPixels(std::span<const int64_t> rows, Augmented epoch,
                    uint8_t* pixels) const override {
    const absl::Status status = queue_.Take(rows, epoch, patience_, pixels);
    if (status.ok()) return;
    const std::scoped_lock lock(mutex_);
    failure_.Update(status);
  }

  std::optional<Blending> DrawBlending(const Random& of_step) const override {
    if (!Blends(parts_.augment)) return std::nullopt;
    return muster::DrawBlending(parts_.augment, format().size(),
                                Random(RandomUse::kBlending, {Random(of_step).Next()}));
  }

  void WaitWith(Patience patience) const override {
    patience_ = std::move(patience);
    queue_.Clear();
    const std::scoped_lock lock(mutex_);
    if (absl::IsUnavailable(failure_)) failure_ = absl::OkStatus();
  }

 private:
  const ListedImage& ImageOf(int64_t row) const { return parts_.list->images[parts_.rows[row]]; }

  DecodeQueue::Options QueueOptions() const {
    const size_t bytes = size_t{1} * format().mean_size() * format().size() * format().size();
    const bool is_remote = std::ranges::any_of(parts_.list->images, [&](const ListedImage& image) {
      return IsUrl(image.name) || IsUrl(parts_.list->sources[image.source].path);
    });
    const int cores = std::min(AvailableCores(), kMaxDecodingThreads);
    return {.image_bytes = bytes,
            .capacity = std::min(kBytesDecodedAhead / bytes, kMaxImagesAhead),
            .threads = is_remote ? std::max(cores, kRequestsAtOnce) : cores,
            .callers_help = !is_remote,
            .decode = std::bind_front(&ImageDataset::Decode, this)};
  }

  absl::Status Decode(int64_t row, Augmented epoch, uint8_t* pixels) const {
    const ListedImage& image = ImageOf(row);
    std::optional<Random> random;
    if (epoch)
      random = Random(RandomUse::kAugmentation, {parts_.seed}).With(*epoch).With(parts_.rows[row]);
    const absl::StatusOr<std::string> bytes = parts_.list->Read(image);
    const absl::Status status =
        bytes.ok() ? At(parts_.list->PlaceOf(image),
                        TransformImage(*bytes, format(), parts_.augment, random, pixels))
                   : bytes.status();
    if (!absl::IsInvalidArgument(status)) return status;
    return Invalid(status.message(), "; replace it, or raise data.images.max_damaged");
  }

  const ImageDatasetParts parts_;
  mutable Patience patience_;
  mutable std::mutex mutex_;
  mutable absl::Status failure_;
  // Last, so that its threads end while all that they use still exists.
  mutable DecodeQueue queue_;
};

}  // namespace

std::unique_ptr<Dataset> MakeImageDataset(ImageDatasetParts parts) {
  return std::make_unique<ImageDataset>(std::move(parts));
}

}  // namespace muster
