#include "worker/kernels/resize/resize.h"

// Highway includes this file again for each instruction set.
// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/resize/resize.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace muster::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using OnePixel = hn::FixedTag<int32_t, kPixelBytes>;

constexpr int32_t kHalf = 1 << (kTapWeightBits - 1);

template <typename Tag>
HWY_INLINE hn::Vec<Tag> AddTap(Tag tag, hn::Vec<Tag> sum, int32_t weight, const uint8_t* bytes) {
  const auto values = hn::PromoteTo(tag, hn::LoadU(hn::Rebind<uint8_t, Tag>(), bytes));
  return hn::Add(sum, hn::Mul(values, hn::Set(tag, weight)));
}

template <typename Tag>
HWY_INLINE void StoreBytes(Tag /*tag*/, hn::Vec<Tag> sum, uint8_t* bytes) {
  const hn::Rebind<uint8_t, Tag> narrow;
  hn::StoreU(hn::DemoteTo(narrow, hn::ShiftRight<kTapWeightBits>(sum)), narrow, bytes);
}

// A pixel has few taps, so two rows at once halve the loop's own cost. An odd last one is done
// twice.
void ResizeAcrossKernel(const Taps& taps, PixelRows source, int rows, uint8_t* result) {
  const OnePixel tag;
  const size_t width = taps.first.size();
  const int* const first = taps.first.data();
  const int* const count = taps.count.data();
  for (int row = 0; row < rows; row += 2) {
    const size_t below = row + 1 < rows ? 1 : 0;
    const uint8_t* const from = source.bytes + (row * source.stride);
    uint8_t* to = result + (row * width * kPixelBytes);
    const int32_t* weights = taps.weights.data();
    for (size_t column = 0; column < width; ++column, weights += taps.stride, to += kPixelBytes) {
      const uint8_t* pixel = from + (ptrdiff_t{first[column] - source.origin} * kPixelBytes);
      auto upper = hn::Set(tag, kHalf);
      auto lower = upper;
      for (int tap = 0; tap < count[column]; ++tap, pixel += kPixelBytes) {
        upper = AddTap(tag, upper, weights[tap], pixel);
        lower = AddTap(tag, lower, weights[tap], pixel + (below * source.stride));
      }
      StoreBytes(tag, upper, to);
      StoreBytes(tag, lower, to + (below * width * kPixelBytes));
    }
  }
}

void ResizeDownKernel(const Taps& taps, PixelRows source, int columns, uint8_t* result,
                      size_t result_stride) {
  const hn::ScalableTag<int32_t> wide;
  const size_t bytes = size_t{kPixelBytes} * columns;
  for (int row = 0; row < taps.size(); ++row, result += result_stride) {
    const uint8_t* const from = source.bytes + ((taps.first[row] - source.origin) * source.stride);
    const int32_t* const weights = &taps.weights[row * taps.stride];
    const int count = taps.count[row];
    const auto resize_at = [&](auto tag, size_t at) HWY_ATTR {
      auto sum = hn::Set(tag, kHalf);
      for (int tap = 0; tap < count; ++tap) {
        sum = AddTap(tag, sum, weights[tap], from + (tap * source.stride) + at);
      }
      StoreBytes(tag, sum, result + at);
    };
    size_t at = 0;
    for (; at + hn::Lanes(wide) <= bytes; at += hn::Lanes(wide)) resize_at(wide, at);
    for (; at < bytes; at += kPixelBytes) resize_at(OnePixel(), at);
  }
}

}  // namespace
}  // namespace muster::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace muster::kernels {

HWY_EXPORT(ResizeAcrossKernel);
HWY_EXPORT(ResizeDownKernel);

void ResizeAcross(const Taps& taps, PixelRows source, int rows, uint8_t* result) {
  HWY_DYNAMIC_DISPATCH(ResizeAcrossKernel)(taps, source, rows, result);
}

void ResizeDown(const Taps& taps, PixelRows source, int columns, uint8_t* result,
                size_t result_stride) {
  HWY_DYNAMIC_DISPATCH(ResizeDownKernel)(taps, source, columns, result, result_stride);
}

}  // namespace muster::kernels
#endif
