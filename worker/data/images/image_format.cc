#include "worker/data/images/image_format.h"

#include "common/base/status.h"
#include "common/spec/images_spec.h"

namespace muster {

absl::StatusOr<v1::Images> FitImageFormat(const v1::Images& images, const ModelNeeds* needs) {
  v1::Images format = images;
  format.clear_augment();
  format.clear_column();
  format.clear_max_damaged();
  int channels = 3;
  if (needs != nullptr && needs->inputs.front().shape.size() == 3) {
    const std::vector<Extent>& shape = needs->inputs.front().shape;
    if (shape[0].most == 1) channels = 1;
    if (!format.has_size() && shape[1].fixed() && shape[1].least <= kMaxImageSize) {
      format.set_size(static_cast<int32_t>(shape[1].least));
    }
  }
  if (!format.has_size()) {
    return Invalid("data.images.size: is required, since the model does not fix the images' size");
  }
  if (!format.has_resize()) format.set_resize(format.size());
  if (!format.has_stretch()) format.set_stretch(false);
  if (format.interpolation() != v1::Images::BICUBIC) format.set_interpolation(v1::Images::BILINEAR);
  if (std::max(format.mean_size(), format.std_size()) > channels) {
    return Invalid("data.images: the model takes one channel, so give one mean and one std");
  }
  format.mutable_mean()->Resize(channels, images.mean().empty() ? 0 : images.mean(0));
  format.mutable_std()->Resize(channels, images.std().empty() ? 1 : images.std(0));
  FieldChecks checks;
  CheckImageFormat(format, checks);
  MUSTER_RETURN_IF_ERROR(checks.status());
  return format;
}

absl::Status CheckSavedImageFormat(const v1::Images& format) {
  FieldChecks checks;
  CheckImageFormat(format, checks);
  if (checks.status().ok() && format.has_size() && format.has_resize() && !format.mean().empty() &&
      format.mean_size() == format.std_size()) {
    return absl::OkStatus();
  }
  return Invalid(
      "preprocessing.json: its `images` are damaged; restore the file that the job wrote");
}

}  // namespace muster
