#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "common/formats/safetensors.h"
#include "common/storage/range_cache.h"
#include "worker/data/data_files.h"
#include "worker/data/value_rule.h"

namespace muster {

// A file of which only the header has been read.
struct RemoteFile {
  std::shared_ptr<const PinnedFile> pinned;
  SafetensorsFile header;
};

// Decides which of the request's files are to be read in ranges, and reads their headers in
// parallel. The result has an entry for each path, which is unset for a file that is to be mapped.
absl::StatusOr<std::vector<std::optional<RemoteFile>>> OpenRemoteFiles(const DataRequest& request);

// Whether a type of safetensors holds only whole numbers.
bool IsWholeType(std::string_view dtype);

// Says where a stretch of a remote file's tokens and mask is, and decodes its bytes.
class RemoteStream {
 public:
  // The tensors have one dimension and the same size, and `tokens` has a whole type.
  RemoteStream(std::shared_ptr<const PinnedFile> file, TensorInfo tokens,
               std::optional<TensorInfo> mask);

  const PinnedFile& file() const { return *file_; }
  bool has_mask() const { return mask_.has_value(); }

  // Appends the range of `count` tokens from `first` on, and then that of their mask if it has one.
  void AddRanges(int64_t first, int64_t count, std::vector<ByteRange>& ranges) const;
  // `bytes` are those of such a range. The error names a token that `rule` refuses.
  absl::Status DecodeTokens(std::string_view bytes, int64_t first, const ValueRule& rule,
                            std::vector<double>& tokens) const;
  // Whether the mask is true at `index` of such a range.
  bool IsLabel(std::string_view bytes, int64_t index) const;

 private:
  std::shared_ptr<const PinnedFile> file_;
  TensorInfo tokens_;
  std::optional<TensorInfo> mask_;
};

}  // namespace muster
