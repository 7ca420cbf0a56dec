#include <png.h>

#include <cstring>

#include "worker/data/pixels/codec.h"

namespace muster {
namespace {

[[noreturn]] void ThrowPngError(png_structp /*state*/, const char* message) {
  throw CodecError(message);
}

void ReadPngBytes(png_structp state, png_bytep into, size_t size) {
  std::string_view& rest = *static_cast<std::string_view*>(png_get_io_ptr(state));
  if (rest.size() < size) throw CodecError("the file ends too soon");
  std::memcpy(into, rest.data(), size);
  rest.remove_prefix(size);
}

class PngCodec final : public Codec {
 public:
  explicit PngCodec(std::string_view bytes) : rest_(bytes) {}
  PngCodec(const PngCodec&) = delete;
  PngCodec& operator=(const PngCodec&) = delete;
  ~PngCodec() override { png_destroy_read_struct(&state_, &info_, nullptr); }

  Header ReadHeader() override {
    state_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, ThrowPngError,
                                    [](png_structp, const char*) {});
    info_ = png_create_info_struct(state_);
    if (info_ == nullptr) throw std::bad_alloc();
    png_set_read_fn(state_, &rest_, ReadPngBytes);
    png_set_user_limits(state_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    // Compressed text and profiles could take gigabytes, and are not used.
    png_set_keep_unknown_chunks(state_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(state_, PNG_HANDLE_CHUNK_AS_DEFAULT,
                                reinterpret_cast<png_const_bytep>("eXIf"), 1);
    png_read_info(state_, info_);
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(state_, info_, &size, &exif);
    return {png_get_image_width(state_, info_),
            png_get_image_height(state_, info_),
            {reinterpret_cast<const char*>(exif), size}};
  }

  // Alpha takes the fourth byte, and so is dropped, as Pillow's convert("RGB") drops it.
  void Decode(const PixelBox& /*wanted*/, Picture& picture) override {
    png_set_expand(state_);
    png_set_strip_16(state_);
    png_set_gray_to_rgb(state_);
    png_set_filler(state_, 0, PNG_FILLER_AFTER);
    const int passes = png_set_interlace_handling(state_);
    png_read_update_info(state_, info_);
    picture.Reset({.width = static_cast<int>(png_get_image_width(state_, info_)),
                   .height = static_cast<int>(png_get_image_height(state_, info_))});
    if (png_get_rowbytes(state_, info_) != picture.stride())
      throw CodecError("its type is unknown");
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < picture.box().height; ++y)
        png_read_row(state_, picture.At(0, y), nullptr);
    }
  }

 private:
  std::string_view rest_;
  png_structp state_ = nullptr;
  png_infop info_ = nullptr;
};

}  // namespace

std::unique_ptr<Codec> MakePngCodec(std::string_view bytes) {
  return std::make_unique<PngCodec>(bytes);
}

}  // namespace muster
