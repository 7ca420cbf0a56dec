#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "common/base/random.h"
#include "common/storage/range_cache.h"
#include "muster/v1/job_spec.pb.h"
#include "worker/data/pixels/draws.h"

namespace muster {

// The epoch whose augmentation the rows get. Without one they get none, as in validation.
using Augmented = std::optional<int64_t>;

// What a Dataset of images offers. Decoding takes long, so it runs ahead on threads of its own. The
// dataset's CheckUnchanged fails with INVALID_ARGUMENT once an image has turned out to be damaged.
// All methods but WaitWith may be called from several threads at once.
class ImageRows {
 public:
  virtual ~ImageRows() = default;

  // It has a mean and a deviation for each channel.
  virtual const v1::Images& format() const = 0;

  // The row's file, relative to the folder or table that lists it, or else its place.
  virtual std::string NameOf(int64_t row) const = 0;

  // Starts to decode rows that will soon be gathered.
  virtual void Prefetch(std::span<const int64_t> rows, Augmented epoch) const = 0;

  // Copies the rows' pixels, one channel after another.
  virtual void GatherPixels(std::span<const int64_t> rows, Augmented epoch,
                            uint8_t* pixels) const = 0;

  // Unset unless the job uses MixUp or CutMix.
  virtual std::optional<Blending> DrawBlending(const Random& of_step) const = 0;

  // As in RemoteRows. It also drops what has been decoded ahead.
  virtual void WaitWith(Patience patience) const = 0;
};

}  // namespace muster
