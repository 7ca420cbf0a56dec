#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "common/base/random.h"
#include "muster/v1/job_spec.pb.h"

namespace muster {

// Decodes an image file, and makes of it what torchvision would with Pillow, to the bit. `pixels`
// gets the square of each of the format's channels in turn. The arguments are as in DrawTransform.
absl::Status TransformImage(std::string_view bytes, const v1::Images& format,
                            const v1::Augment& augment, std::optional<Random> random,
                            uint8_t* pixels);

// Whether all of the file can be decoded.
absl::Status CheckImage(std::string_view bytes);

}  // namespace muster
