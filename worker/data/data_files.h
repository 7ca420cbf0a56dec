#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/stored/v1/preprocessing.pb.h"
#include "muster/v1/job_spec.pb.h"
#include "worker/data/dataset.h"
#include "worker/data/model_needs.h"
#include "worker/data/moments.h"
#include "worker/data/row_list.h"
#include "worker/data/row_places.h"
#include "worker/data/streaming.h"

namespace muster {

using Notices = std::vector<std::string>;

// What to open, and for whom. What it points to must outlive the DataFiles.
struct DataRequest {
  std::vector<std::string> paths;
  const v1::JobSpec* spec = nullptr;
  // Null for a built-in model.
  const ModelNeeds* needs = nullptr;
  // Null for the training files, from which it is yet to be learnt.
  const stored::v1::Preprocessing* preprocessing = nullptr;
  // Whether the last field is to be the labels of a built-in loss.
  bool labelled = true;
  // Each record is to get a prediction, so none is left out.
  bool predicts = false;
  Streaming streaming = Streaming::kLargeSets;
};

// The result of DataFiles::Encode: a dataset, and what was learnt while making it.
struct Encoded {
  std::unique_ptr<Dataset> examples;
  // JobData explains these fields. Checkpoints hold the checksum, so its formula must not change.
  uint32_t crc32c = 0;
  bool has_ignored_labels = false;
  bool labels_are_tokens = false;
  std::vector<bool> has_blanks;
  int64_t block_rows = 0;
};

// Tables, tensors or token streams, before their rows are split and encoded. A file may have none.
class DataFiles {
 public:
  virtual ~DataFiles() = default;

  virtual const RowPlaces& places() const = 0;
  // Whether this is a table with too many rows to keep a list of them.
  virtual bool is_large() const { return false; }

  // The moments of `rows` in each column that Fit takes a mean from, in an order that no row
  // affects.
  virtual absl::StatusOr<std::vector<Moments>> Measure(const RowList& rows) const = 0;

  // Learns the preprocessing from `rows` alone, and from `moments`, which are laid out as
  // Measure's.
  virtual absl::StatusOr<stored::v1::Preprocessing> Fit(const RowList& rows,
                                                        std::span<const Moments> moments,
                                                        Notices& notices) const = 0;

  // Checks and encodes `rows`. The result may outlive this object.
  virtual absl::StatusOr<Encoded> Encode(const RowList& rows,
                                         const stored::v1::Preprocessing& preprocessing,
                                         Notices& notices) const = 0;
};

}  // namespace muster
