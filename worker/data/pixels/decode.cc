#include "worker/data/pixels/decode.h"

#include <cstring>
#include <mutex>

#include "common/base/status.h"
#include "worker/data/pixels/codec.h"
#include "worker/data/pixels/exif.h"

namespace muster {
namespace {

constexpr int64_t kHugePixels = int64_t{1} << 24;
// A thread keeps this much between two images, since new pages cost as much as decoding.
constexpr size_t kKeptBytes = size_t{16} << 20;

std::unique_ptr<Codec> CodecFor(std::string_view bytes) {
  if (bytes.starts_with("\xff\xd8")) return MakeJpegCodec(bytes);
  if (bytes.starts_with("\x89PNG")) return MakePngCodec(bytes);
  if (bytes.starts_with("RIFF") && bytes.size() > 8 && bytes.substr(8).starts_with("WEBP")) {
    return MakeWebpCodec(bytes);
  }
  throw CodecError(bytes.empty() ? "it is empty" : "it is not JPEG, PNG or WebP");
}

// `width` and `height` are those of the upright image.
PixelBox AsStored(PixelBox box, Orientation orientation, int width, int height) {
  if (orientation.mirrors_x) box.left = width - box.left - box.width;
  if (orientation.mirrors_y) box.top = height - box.top - box.height;
  return orientation.transposes ? PixelBox{box.top, box.left, box.height, box.width} : box;
}

void TurnUpright(Picture& stored, Orientation orientation, int width, int height,
                 Picture& upright) {
  const PixelBox& box = upright.box();
  for (int y = box.top; y < box.top + box.height; ++y) {
    for (int x = box.left; x < box.left + box.width; ++x) {
      const PixelBox pixel = AsStored({x, y, 1, 1}, orientation, width, height);
      std::memcpy(upright.At(x, y), stored.At(pixel.left, pixel.top), kPixelBytes);
    }
  }
}

}  // namespace

absl::Status DecodeImage(std::string_view bytes, ChoosePart choose,
                         absl::FunctionRef<void(Picture&)> use) try {
  static std::mutex huge_mutex;
  thread_local Picture kept;
  std::unique_lock one_at_a_time(huge_mutex, std::defer_lock);

  const std::unique_ptr<Codec> codec = CodecFor(bytes);
  const Codec::Header header = codec->ReadHeader();
  if (std::max(header.width, header.height) > kMaxImageSide ||
      header.width * header.height > kMaxImagePixels) {
    return Invalid("has ", header.width, " x ", header.height, " pixels, and the limit is ",
                   kMaxImagePixels, " in all and ", kMaxImageSide, " on a side");
  }
  if (header.width * header.height > kHugePixels) one_at_a_time.lock();
  const Orientation orientation = ReadOrientation(header.exif);
  const auto width = static_cast<int>(orientation.transposes ? header.height : header.width);
  const auto height = static_cast<int>(orientation.transposes ? header.width : header.height);

  const PixelBox wanted = choose(width, height);
  Picture large;
  Picture& stored =
      std::cmp_greater(header.width * header.height * kPixelBytes, kKeptBytes) ? large : kept;
  codec->Decode(AsStored(wanted, orientation, width, height), stored);
  if (orientation == Orientation()) {
    use(stored);
    return absl::OkStatus();
  }
  Picture upright;
  upright.Reset(wanted);
  TurnUpright(stored, orientation, width, height, upright);
  use(upright);
  return absl::OkStatus();
} catch (const CodecError& error) {
  return Invalid("cannot be decoded: ", error.what());
}

}  // namespace muster
