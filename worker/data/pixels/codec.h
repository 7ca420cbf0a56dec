#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string_view>

#include "worker/data/pixels/picture.h"

namespace muster {

// The C libraries report damage through callbacks that must not return.
struct CodecError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Decodes one file, whose bytes must outlive it, as it is stored. All of it throws CodecError.
class Codec {
 public:
  Codec() = default;
  Codec(const Codec&) = delete;
  Codec& operator=(const Codec&) = delete;
  virtual ~Codec() = default;

  struct Header {
    int64_t width;
    int64_t height;
    // It starts with a TIFF header, or is empty.
    std::string_view exif;
  };
  virtual Header ReadHeader() = 0;

  // May be called once, after ReadHeader. The picture gets at least the pixels of `wanted`.
  virtual void Decode(const PixelBox& wanted, Picture& picture) = 0;
};

std::unique_ptr<Codec> MakeJpegCodec(std::string_view bytes);
std::unique_ptr<Codec> MakePngCodec(std::string_view bytes);
std::unique_ptr<Codec> MakeWebpCodec(std::string_view bytes);

}  // namespace muster
