#include "worker/data/image_batch.h"

#include <numeric>

#include <ATen/ops/addcmul.h>
#include <ATen/ops/lerp.h>
#include <ATen/ops/tensor.h>

namespace muster {

void ReadRowsAhead(const Dataset& dataset, Range rows) {
  if (dataset.images() == nullptr) return;
  std::vector<int64_t> numbers(rows.size());
  std::iota(numbers.begin(), numbers.end(), rows.begin);
  dataset.images()->Prefetch(numbers, std::nullopt);
}

ImageBatch::ImageBatch(const Dataset* dataset, at::Device device)
    : dataset_(dataset),
      pixels_(device, at::kByte),
      other_labels_(device, at::kLong),
      own_share_(device, at::kFloat),
      images_(own_share_.tensor().new_empty({0})),
      unblended_(images_.new_empty({0})),
      blended_{other_labels_.tensor(), own_share_.tensor()} {
  const v1::Images& format = dataset->images()->format();
  std::vector<float> factors;
  std::vector<float> addends;
  for (int channel = 0; channel < format.mean_size(); ++channel) {
    factors.push_back(static_cast<float>(1 / (255 * format.std(channel))));
    addends.push_back(static_cast<float>(-format.mean(channel) / format.std(channel)));
  }
  factors_ = at::tensor(factors).view({-1, 1, 1}).to(device);
  addends_ = at::tensor(addends).view({-1, 1, 1}).to(device);
}

void ImageBatch::Gather(std::span<const int64_t> rows, const Augmentation& augmentation) {
  const ImageRows& images = *dataset_->images();
  blending_ = augmentation.blending;
  is_delivered_ = false;
  std::vector<int64_t> all(rows.begin(), rows.end());
  if (blending_) {
    all.insert(all.begin(), augmentation.row_before);
    dataset_->Gather(1, std::span(all).first(rows.size()), other_labels_.Begin({std::ssize(rows)}));
    *static_cast<float*>(own_share_.Begin({})) = static_cast<float>(blending_->own_share);
  }
  const int size = images.format().size();
  void* const pixels = pixels_.Begin({std::ssize(all), images.format().mean_size(), size, size});
  images.GatherPixels(all, augmentation.epoch, static_cast<uint8_t*>(pixels));
  pixels_.Send();
}

// Image by image on a CPU, so that the second pass finds the floats in the cache.
void ImageBatch::Normalize(const at::Tensor& pixels, const at::Tensor& images) const {
  constexpr int64_t kValuesInCache = 1 << 17;
  const int64_t rows = pixels.size(0);
  const int64_t at_once = pixels.is_cpu() ? (kValuesInCache / pixels.stride(0)) + 1 : rows;
  for (int64_t first = 0; first < rows; first += at_once) {
    at::Tensor part = images.slice(0, first, first + at_once);
    at::addcmul_out(part, addends_, part.copy_(pixels.slice(0, first, first + at_once)), factors_);
  }
}

void ImageBatch::Deliver() {
  if (std::exchange(is_delivered_, true)) return;
  pixels_.Deliver();
  const at::Tensor& pixels = pixels_.tensor();
  std::vector<int64_t> shape = dataset_->fields().front().shape;
  shape.insert(shape.begin(), pixels.size(0) - (blending_ ? 1 : 0));
  images_.resize_(shape);
  if (!blending_) return Normalize(pixels, images_.view(pixels.sizes()));

  other_labels_.Deliver();
  own_share_.Deliver();
  Normalize(pixels, unblended_.resize_(pixels.sizes()));
  const at::Tensor own = unblended_.slice(0, 1);
  const at::Tensor other = unblended_.slice(0, 0, -1);
  at::Tensor result = images_.view(own.sizes());
  const std::optional<PixelBox>& box = blending_->box;
  if (!box) {
    at::lerp_out(result, other, own, blending_->own_share);
    return;
  }
  const auto inside = [&](const at::Tensor& images) {
    return images.narrow(2, box->top, box->height).narrow(3, box->left, box->width);
  };
  inside(result.copy_(own)).copy_(inside(other));
}

}  // namespace muster
