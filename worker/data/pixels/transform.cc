#include "worker/data/pixels/transform.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/data/pixels/decode.h"
#include "worker/data/pixels/draws.h"

namespace muster {
namespace {

using kernels::Taps;

double Bilinear(double distance) { return std::max(1 - distance, 0.0); }

// Keys' filter with a = -1/2.
double Bicubic(double distance) {
  if (distance < 1) return (((1.5 * distance) - 2.5) * distance * distance) + 1;
  return distance < 2 ? (((((distance - 5) * distance) + 8) * distance) - 4) * -0.5 : 0;
}

// One side of a Transform.
struct Side {
  int crop_start;
  int crop_length;
  int64_t resized;
  int64_t corner;

  // How many black pixels the square starts with.
  int margin() const { return static_cast<int>(std::max<int64_t>(-corner, 0)); }
};

// Only for the pixels that the square takes. The filter widens as the image shrinks.
Taps TapsOf(const Side& side, const v1::Images& format) {
  const bool is_cubic = format.interpolation() == v1::Images::BICUBIC;
  const double scale = static_cast<double>(side.crop_length) / static_cast<double>(side.resized);
  const double spread = std::max(scale, 1.0);
  const double reach = spread * (is_cubic ? 2 : 1);
  Taps taps{.stride = (2 * static_cast<size_t>(std::ceil(reach))) + 1};
  std::vector<double> weights;
  const int64_t end = std::min(side.corner + format.size(), side.resized);
  for (int64_t place = side.corner + side.margin(); place < end; ++place) {
    const double centre = (static_cast<double>(place) + 0.5) * scale;
    const int first = std::max(static_cast<int>(std::floor(centre - reach + 0.5)), 0);
    const int last = std::min(static_cast<int>(std::floor(centre + reach + 0.5)), side.crop_length);
    weights.clear();
    for (int source = first; source < last; ++source) {
      const double distance = std::abs((source - centre + 0.5) * (1 / spread));
      weights.push_back(is_cubic ? Bicubic(distance) : Bilinear(distance));
    }
    const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (const double weight : weights) {
      taps.weights.push_back(
          static_cast<int32_t>(std::lround(weight / sum * (1 << kernels::kTapWeightBits))));
    }
    taps.first.push_back(side.crop_start + first);
    taps.count.push_back(last - first);
    taps.weights.resize(taps.size() * taps.stride);
  }
  return taps;
}

// Resizes the part of an image that a Transform's square shows.
class Resizer {
 public:
  Resizer(const Transform& transform, const v1::Images& format)
      : x_{transform.crop.left, transform.crop.width, transform.width, transform.left},
        y_{transform.crop.top, transform.crop.height, transform.height, transform.top},
        across_(TapsOf(x_, format)),
        down_(TapsOf(y_, format)) {}

  PixelBox Needed() const {
    if (shows_nothing()) return {0, 0, 1, 1};
    const auto length = [](const Taps& it) {
      return it.first.back() + it.count.back() - it.first[0];
    };
    return {across_.first.front(), down_.first.front(), length(across_), length(down_)};
  }

  void Run(Picture& source, Picture& square) const {
    if (across_.size() < square.box().width || down_.size() < square.box().height) {
      std::ranges::fill(square.bytes(), 0);
    }
    if (shows_nothing()) return;
    thread_local Picture narrow;
    const PixelBox needed = Needed();
    narrow.Reset({0, needed.top, across_.size(), needed.height});
    kernels::ResizeAcross(across_,
                          {source.At(needed.left, needed.top), source.stride(), needed.left},
                          needed.height, narrow.bytes().data());
    kernels::ResizeDown(down_, {narrow.bytes().data(), narrow.stride(), needed.top}, across_.size(),
                        square.At(x_.margin(), y_.margin()), square.stride());
  }

 private:
  bool shows_nothing() const { return across_.size() == 0 || down_.size() == 0; }

  Side x_;
  Side y_;
  Taps across_;
  Taps down_;
};

void SplitChannels(std::span<const uint8_t> bytes, int channels, uint8_t* __restrict pixels) {
  const size_t area = bytes.size() / kPixelBytes;
  const uint8_t* __restrict from = bytes.data();
  if (channels == 1) {
    for (size_t at = 0; at < area; ++at) pixels[at] = Luma(from + (at * kPixelBytes));
    return;
  }
  for (size_t at = 0; at < area; ++at) {
    pixels[at] = from[at * kPixelBytes];
    pixels[area + at] = from[(at * kPixelBytes) + 1];
    pixels[(2 * area) + at] = from[(at * kPixelBytes) + 2];
  }
}

void MirrorPicture(Picture& picture) {
  for (int y = 0; y < picture.box().height; ++y) {
    auto* const row = reinterpret_cast<uint32_t*>(picture.At(0, y));
    std::reverse(row, row + picture.box().width);
  }
}

}  // namespace

absl::Status TransformImage(std::string_view bytes, const v1::Images& format,
                            const v1::Augment& augment, std::optional<Random> random,
                            uint8_t* pixels) {
  Transform transform;
  std::optional<Resizer> resizer;
  const auto choose = [&](int width, int height) {
    transform = DrawTransform(format, augment, width, height, random);
    return resizer.emplace(transform, format).Needed();
  };
  return DecodeImage(bytes, choose, [&](Picture& source) {
    thread_local Picture square;
    square.Reset({0, 0, format.size(), format.size()});
    resizer->Run(source, square);
    if (transform.flips) MirrorPicture(square);
    for (const auto& [change, factor] : transform.colors) AdjustColors(change, factor, square);
    SplitChannels(square.bytes(), format.mean_size(), pixels);
  });
}

absl::Status CheckImage(std::string_view bytes) {
  // One column takes every byte through the decoder, and costs little more than that.
  return DecodeImage(
      bytes, [](int /*width*/, int height) { return PixelBox{0, 0, 1, height}; }, [](Picture&) {});
}

}  // namespace muster
