#include "worker/data/pixels/draws.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace muster {
namespace {

double DrawBetween(double least, double most, Random& random) {
  return least + ((most - least) * random.Uniform());
}

// From 0 to `most`, both included.
int64_t DrawUpTo(int64_t most, Random& random) {
  return static_cast<int64_t>(random.Below(most + 1));
}

// As in Python, a half goes to the even side.
int64_t RoundToEven(double value) { return std::llrint(value); }

PixelBox DrawCrop(const v1::Augment::RandomResizedCrop& settings, int width, int height,
                  Random& random) {
  constexpr int kTries = 10;
  const auto box = [](int64_t left, int64_t top, int64_t across, int64_t down) {
    return PixelBox{static_cast<int>(left), static_cast<int>(top), static_cast<int>(across),
                    static_cast<int>(down)};
  };
  for (int tries = 0; tries < kTries; ++tries) {
    const double area = static_cast<double>(width) * height *
                        DrawBetween(settings.scale(0), settings.scale(1), random);
    const double ratio =
        std::exp(DrawBetween(std::log(settings.ratio(0)), std::log(settings.ratio(1)), random));
    const int64_t across = RoundToEven(std::sqrt(area * ratio));
    const int64_t down = RoundToEven(std::min<double>(std::sqrt(area / ratio), height + 1));
    if (across < 1 || across > width || down < 1 || down > height) continue;
    const int64_t top = DrawUpTo(height - down, random);
    return box(DrawUpTo(width - across, random), top, across, down);
  }
  const double ratio = static_cast<double>(width) / height;
  const int64_t across = std::max<int64_t>(
      ratio > settings.ratio(1) ? RoundToEven(height * settings.ratio(1)) : width, 1);
  const int64_t down = std::max<int64_t>(
      ratio < settings.ratio(0) ? RoundToEven(width / settings.ratio(0)) : height, 1);
  return box((width - across) / 2, (height - down) / 2, across, down);
}

void DrawColors(const v1::Augment::ColorJitter& jitter, Random& random, Transform& transform) {
  const std::array amounts = {jitter.brightness(), jitter.contrast(), jitter.saturation(),
                              jitter.hue()};
  std::array<int64_t, amounts.size()> order = {0, 1, 2, 3};
  random.Shuffle(order);
  for (const int64_t index : order) {
    const auto change = static_cast<ColorChange>(index);
    const double amount = amounts[index];
    if (amount == 0) continue;
    transform.colors.emplace_back(change,
                                  change == ColorChange::kHue
                                      ? DrawBetween(-amount, amount, random)
                                      : DrawBetween(std::max(1 - amount, 0.0), 1 + amount, random));
  }
}

// Marsaglia and Tsang's method. The logarithm keeps the draws of a small alpha from being 0.
double DrawLogGamma(double alpha, Random& random) {
  const auto above_zero = [&] { return 1 - random.Uniform(); };
  const double d = alpha + (2.0 / 3);
  for (;;) {
    const double radius = std::sqrt(-2 * std::log(above_zero()));
    const double normal = radius * std::cos(2 * std::numbers::pi * random.Uniform());
    const double v = std::pow(1 + (normal / std::sqrt(9 * d)), 3);
    if (v > 0 && std::log(above_zero()) < (normal * normal / 2) + (d * (1 - v + std::log(v)))) {
      // That was a draw for alpha + 1.
      return std::log(d * v) + (std::log(above_zero()) / alpha);
    }
  }
}

double DrawBeta(double alpha, Random& random) {
  const double first = DrawLogGamma(alpha, random);
  return 1 / (1 + std::exp(DrawLogGamma(alpha, random) - first));
}

}  // namespace

Transform DrawTransform(const v1::Images& format, const v1::Augment& augment, int width, int height,
                        std::optional<Random> random) {
  const int64_t size = format.size();
  Transform transform{.crop = {0, 0, width, height}, .width = size, .height = size};
  if (random && augment.has_random_resized_crop()) {
    transform.crop = DrawCrop(augment.random_resized_crop(), width, height, *random);
  } else {
    const int shorter = std::min(width, height);
    transform.width =
        format.stretch() ? format.resize() : int64_t{format.resize()} * width / shorter;
    transform.height =
        format.stretch() ? format.resize() : int64_t{format.resize()} * height / shorter;
    if (random && augment.has_random_crop()) {
      const int64_t padding = augment.random_crop().padding();
      transform.top = DrawUpTo(transform.height + (2 * padding) - size, *random) - padding;
      transform.left = DrawUpTo(transform.width + (2 * padding) - size, *random) - padding;
    } else {
      transform.top = RoundToEven(static_cast<double>(transform.height - size) / 2);
      transform.left = RoundToEven(static_cast<double>(transform.width - size) / 2);
    }
  }
  if (!random) return transform;
  transform.flips = augment.flip() && random->Uniform() < 0.5;
  if (augment.has_color_jitter()) DrawColors(augment.color_jitter(), *random, transform);
  return transform;
}

Blending DrawBlending(const v1::Augment& augment, int size, Random random) {
  const bool cuts = augment.has_cutmix() && (!augment.has_mixup() || random.Uniform() < 0.5);
  const double share = DrawBeta((cuts ? augment.cutmix() : augment.mixup()).alpha(), random);
  if (!cuts) return {.own_share = share};
  const auto x = static_cast<int>(random.Below(size));
  const auto y = static_cast<int>(random.Below(size));
  const auto half = static_cast<int>(std::sqrt(1 - share) / 2 * size);
  const int left = std::max(x - half, 0);
  const int top = std::max(y - half, 0);
  const PixelBox box{left, top, std::min(x + half, size) - left, std::min(y + half, size) - top};
  return {1 - (static_cast<double>(box.width) * box.height / size / size), box};
}

}  // namespace muster
