#pragma once

#include "common/spec/field_checks.h"
#include "muster/v1/job_spec.pb.h"

namespace muster {

inline constexpr int kMaxImageSize = 4096;

// Whether each training image is blended with another, and so has two labels.
inline bool Blends(const v1::Augment& augment) {
  return augment.has_mixup() || augment.has_cutmix();
}

// Checks `data.images`, and fills in the defaults that do not depend on the model.
void ResolveImages(v1::JobSpec& spec, FieldChecks& checks);

// The same for the settings that a job has saved in preprocessing.json.
void CheckImageFormat(const v1::Images& images, FieldChecks& checks);

}  // namespace muster
