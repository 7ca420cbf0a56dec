#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include <absl/strings/str_cat.h>

#include "common/formats/safetensors.h"

namespace muster {

// Adds a notice of the tensors that are not `used`, since a misspelt name would go unnoticed.
inline void NoteUnusedTensors(const SafetensorsFile& file, const std::vector<std::string>& used,
                              std::vector<std::string>& notices) {
  std::vector<std::string> unused;
  for (const TensorInfo& tensor : file.tensors()) {
    if (std::ranges::find(used, tensor.name) == used.end()) unused.push_back(tensor.name);
  }
  if (unused.empty()) return;
  notices.push_back(
      absl::StrCat(file.path(), ": left out the tensor ", unused.front(),
                   unused.size() > 1 ? absl::StrCat(" and ", unused.size() - 1, " more") : "",
                   ", which neither the model nor the loss takes"));
}

}  // namespace muster
