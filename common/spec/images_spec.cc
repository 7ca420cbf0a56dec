#include "common/spec/images_spec.h"

#include <string>

namespace muster {
namespace {

constexpr double kMaxAspectRatio = 100;
constexpr double kMaxJitter = 10;
constexpr double kMaxAlpha = 1000;

void ResolveBounds(const std::string& field, google::protobuf::RepeatedField<double>& bounds,
                   std::initializer_list<double> usual, double limit, FieldChecks& checks) {
  if (bounds.empty()) bounds.Assign(usual.begin(), usual.end());
  checks.Require(
      bounds.size() == 2 && bounds[0] > 0 && bounds[0] <= bounds[1] && bounds[1] <= limit, field,
      "needs a least and a most, above 0 and at most ", limit);
}

void ResolveJitter(v1::Augment::ColorJitter& jitter, FieldChecks& checks) {
  if (jitter.ByteSizeLong() == 0) {
    constexpr double kUsual = 0.4;
    jitter.set_brightness(kUsual);
    jitter.set_contrast(kUsual);
    jitter.set_saturation(kUsual);
  }
  for (const auto& [name, value, limit] :
       {std::tuple{"brightness", jitter.brightness(), kMaxJitter},
        {"contrast", jitter.contrast(), kMaxJitter},
        {"saturation", jitter.saturation(), kMaxJitter},
        {"hue", jitter.hue(), 0.5}}) {
    checks.Require(value >= 0 && value <= limit,
                   FieldPath("data.images.augment.color_jitter", name), value,
                   " must be from 0 to ", limit);
  }
}

void ResolveBlend(const std::string& field, v1::Loss loss, v1::Augment::Blend& blend,
                  FieldChecks& checks) {
  if (!blend.has_alpha()) blend.set_alpha(1);
  checks.Require(blend.alpha() > 0 && blend.alpha() <= kMaxAlpha, field + ".alpha", blend.alpha(),
                 " must be above 0 and at most ", kMaxAlpha);
  checks.Require(loss == v1::CROSS_ENTROPY, field,
                 "gives an image two classes, and so needs `loss: cross_entropy`");
}

void ResolveAugment(v1::Loss loss, v1::Augment& augment, FieldChecks& checks) {
  const std::string field = "data.images.augment.";
  if (augment.has_random_resized_crop()) {
    v1::Augment::RandomResizedCrop& crop = *augment.mutable_random_resized_crop();
    ResolveBounds(field + "random_resized_crop.scale", *crop.mutable_scale(), {0.08, 1}, 1, checks);
    ResolveBounds(field + "random_resized_crop.ratio", *crop.mutable_ratio(), {3.0 / 4, 4.0 / 3},
                  kMaxAspectRatio, checks);
    checks.Require(!augment.has_random_crop(), field + "random_crop",
                   "cannot be used with random_resized_crop; keep one");
  }
  checks.Between(field + "random_crop.padding", augment.random_crop().padding(), 0, kMaxImageSize);
  if (augment.has_color_jitter()) ResolveJitter(*augment.mutable_color_jitter(), checks);
  if (augment.has_mixup()) ResolveBlend(field + "mixup", loss, *augment.mutable_mixup(), checks);
  if (augment.has_cutmix()) ResolveBlend(field + "cutmix", loss, *augment.mutable_cutmix(), checks);
}

}  // namespace

void CheckImageFormat(const v1::Images& images, FieldChecks& checks) {
  if (images.has_size()) checks.Between("data.images.size", images.size(), 1, kMaxImageSize);
  if (images.has_resize()) {
    checks.Between("data.images.resize", images.resize(), std::max(images.size(), 1),
                   int64_t{4} * kMaxImageSize);
  }
  for (const auto& [field, values] :
       {std::pair{"data.images.mean", &images.mean()}, {"data.images.std", &images.std()}}) {
    checks.Require(values->size() <= 1 || values->size() == 3, field, "has ", values->size(),
                   " numbers; give one, or one each for red, green and blue");
    for (const double value : *values) {
      checks.Require(value >= 0 && value <= 1, field, value,
                     " must be from 0 to 1, as the pixels are; divide it by 255");
    }
  }
  constexpr double kLeastDeviation = 1e-6;
  for (const double value : images.std()) {
    checks.Require(value >= kLeastDeviation, "data.images.std", value, " must be above 0");
  }
}

void ResolveImages(v1::JobSpec& spec, FieldChecks& checks) {
  v1::Images& images = *spec.mutable_data()->mutable_images();
  checks.Require(!spec.data().has_private_(), "data.images", "cannot be used with data.private");
  CheckImageFormat(images, checks);
  checks.AtLeast("data.images.max_damaged", images.max_damaged(), 0);
  if (images.has_augment()) ResolveAugment(spec.loss(), *images.mutable_augment(), checks);
}

}  // namespace muster
