#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "worker/data/dataset.h"
#include "worker/data/row_list.h"
#include "worker/data/tensors/tensor_rows.h"
#include "worker/data/tokens/remote_stream.h"
#include "worker/data/tokens/token_layout.h"

namespace muster {

// The files of a data set of tokens.
struct TokenStreams {
  // No row reaches from one file into the next.
  struct File {
    std::string path;
    int64_t first_row = 0;
    int64_t end_row = 0;
    int64_t size = 0;
    // Where a mapped file is in `tokens` and `masks`. A remote one takes no room there.
    int64_t first_token = 0;
    std::optional<int64_t> first_mask;
    std::optional<RemoteStream> remote;
  };

  TokenLayout layout;
  std::vector<File> files;
  TensorRows tokens;
  TensorRows masks;
  // Null unless a file is remote.
  std::shared_ptr<RangeCache> cache;
};

// Returns a Dataset whose rows are stretches of the streams. The tokens of mapped files must have
// been checked. Those of remote files are checked as they are gathered.
std::unique_ptr<Dataset> MakeTokenDataset(TokenStreams streams, RowList rows);

}  // namespace muster
