// jpeglib.h needs FILE and size_t.
// clang-format off
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <algorithm>
#include <array>

#include "absl/strings/strip.h"
#include "worker/data/pixels/codec.h"

namespace muster {
namespace {

// Each scan of a progressive file costs a pass over the image, however few bytes it has.
constexpr int kMaxScans = 200;
// Colour is interpolated from the neighbours, so the columns at a cut's edges come out wrong.
constexpr int kCutMargin = 16;

[[noreturn]] void ThrowJpegError(j_common_ptr state) {
  std::array<char, JMSG_LENGTH_MAX> text{};
  state->err->format_message(state, text.data());
  throw CodecError(text.data());
}

// After these warnings the library makes pixels up. The others are about metadata.
void OnJpegMessage(j_common_ptr state, int /*level*/) {
  constexpr std::array kLosses = {JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE,
                                  JWRN_ARITH_BAD_CODE, JWRN_MUST_RESYNC};
  if (std::ranges::count(kLosses, state->err->msg_code) > 0) ThrowJpegError(state);
}

void LimitScans(j_common_ptr state) {
  if (reinterpret_cast<j_decompress_ptr>(state)->input_scan_number > kMaxScans) {
    throw CodecError("it has more than " + std::to_string(kMaxScans) + " scans");
  }
}

// Files hold the inks inverted, as Adobe's programs write them.
void InksToRgb(std::span<uint8_t> bytes) {
  for (size_t at = 0; at < bytes.size(); at += kPixelBytes) {
    const int light = bytes[at + 3];
    for (uint8_t& value : bytes.subspan(at, 3)) {
      const int product = ((255 - value) * light) + 128;
      value = light - (((product >> 8) + product) >> 8);
    }
  }
}

class JpegCodec final : public Codec {
 public:
  explicit JpegCodec(std::string_view bytes) : bytes_(bytes) {}
  JpegCodec(const JpegCodec&) = delete;
  JpegCodec& operator=(const JpegCodec&) = delete;
  ~JpegCodec() override { jpeg_destroy_decompress(&state_); }

  Header ReadHeader() override {
    state_.err = jpeg_std_error(&errors_);
    errors_.error_exit = ThrowJpegError;
    errors_.emit_message = OnJpegMessage;
    jpeg_create_decompress(&state_);
    state_.progress = &progress_;
    jpeg_mem_src(&state_, reinterpret_cast<const uint8_t*>(bytes_.data()), bytes_.size());
    jpeg_save_markers(&state_, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(&state_, TRUE);
    Header header{state_.image_width, state_.image_height};
    for (auto* marker = state_.marker_list; marker != nullptr; marker = marker->next) {
      std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (header.exif.empty() && absl::ConsumePrefix(&data, {"Exif\0\0", 6})) header.exif = data;
    }
    return header;
  }

  void Decode(const PixelBox& wanted, Picture& picture) override {
    const bool has_inks = state_.num_components == 4;
    state_.out_color_space = has_inks ? JCS_CMYK : JCS_EXT_RGBX;
    jpeg_start_decompress(&state_);
    const auto whole_width = static_cast<int>(state_.output_width);
    JDIMENSION left = std::max(wanted.left - kCutMargin, 0);
    JDIMENSION width = std::min(wanted.left + wanted.width + kCutMargin, whole_width) - left;
    jpeg_crop_scanline(&state_, &left, &width);
    // A file without its end mark may be cut short, which must not depend on the crop to be seen.
    const int bottom = bytes_.ends_with("\xff\xd9") ? wanted.top + wanted.height
                                                    : static_cast<int>(state_.output_height);
    picture.Reset(
        {static_cast<int>(left), wanted.top, static_cast<int>(width), bottom - wanted.top});
    jpeg_skip_scanlines(&state_, wanted.top);
    for (int y = wanted.top; y < bottom; ++y) {
      uint8_t* row = picture.At(picture.box().left, y);
      if (jpeg_read_scanlines(&state_, &row, 1) != 1) throw CodecError("it lacks a row");
    }
    if (has_inks) InksToRgb(picture.bytes());
  }

 private:
  std::string_view bytes_;
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{.progress_monitor = LimitScans};
  jpeg_decompress_struct state_{};
};

}  // namespace

std::unique_ptr<Codec> MakeJpegCodec(std::string_view bytes) {
  return std::make_unique<JpegCodec>(bytes);
}

}  // namespace muster
