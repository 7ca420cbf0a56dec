#include <webp/decode.h>
#include <webp/demux.h>

#include "absl/strings/strip.h"
#include "worker/data/pixels/codec.h"

namespace muster {
namespace {

class WebpCodec final : public Codec {
 public:
  explicit WebpCodec(std::string_view bytes)
      : data_{reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()} {}

  Header ReadHeader() override {
    const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> chunks(WebPDemux(&data_),
                                                                          WebPDemuxDelete);
    if (chunks == nullptr ||
        WebPGetFeatures(data_.bytes, data_.size, &features_) != VP8_STATUS_OK) {
      throw CodecError("its WebP chunks are broken or cut short");
    }
    if (features_.has_animation != 0) throw CodecError("it is an animation");
    Header header{features_.width, features_.height};
    if (WebPChunkIterator found; WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &found) != 0) {
      header.exif = absl::StripPrefix(
          {reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size}, {"Exif\0\0", 6});
      WebPDemuxReleaseChunkIterator(&found);
    }
    return header;
  }

  void Decode(const PixelBox& /*wanted*/, Picture& picture) override {
    picture.Reset({.width = features_.width, .height = features_.height});
    if (WebPDecodeRGBAInto(data_.bytes, data_.size, picture.bytes().data(), picture.bytes().size(),
                           static_cast<int>(picture.stride())) == nullptr) {
      throw CodecError("its WebP data is broken");
    }
  }

 private:
  WebPData data_;
  WebPBitstreamFeatures features_{};
};

}  // namespace

std::unique_ptr<Codec> MakeWebpCodec(std::string_view bytes) {
  return std::make_unique<WebpCodec>(bytes);
}

}  // namespace muster
