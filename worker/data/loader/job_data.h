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
#include "worker/data/streaming.h"

namespace muster {

// A job's data. The same files and spec give the same bits on every worker.
struct JobData {
  // In file order, without the held-out rows. Only a site's may have none.
  std::unique_ptr<Dataset> train;
  // Null if the job has no validation rows. Its shapes may differ where the model allows it.
  std::unique_ptr<Dataset> validation;
  // How many rows of `train` came from each file, folder or pattern of the spec. Those of a mix
  // follow each other, source after source.
  std::vector<int64_t> rows_per_file;
  RowList source_rows;
  // Not 0 if `train` is read from disk in blocks of this many rows, which its order must respect.
  int64_t block_rows = 0;
  stored::v1::Preprocessing preprocessing;
  // The moments in `train` of each numeric column that `preprocessing` uses, in a fixed order.
  std::vector<Moments> moments;
  // For each numeric feature of a table: whether `train` or `validation` needed its fill.
  std::vector<bool> has_blanks;
  // The checksum of the training rows as the model sees them, whatever the format of their files.
  // Of files that are fetched as needed, it covers the versions in place of the values.
  uint32_t crc32c = 0;
  uint32_t validation_crc32c = 0;
  // The data file that was modified last.
  std::string newest_file;
  // What the job's owner should know, such as the blanks that were filled.
  std::vector<std::string> notices;
  // False if no label of `train` or `validation` is kIgnoredLabel.
  bool has_ignored_labels = false;
  // A token stream, or a class for each position of an integer sequence: perplexity makes sense.
  bool labels_are_tokens = false;

  // The number in the training files of a row of `train`.
  int64_t SourceRow(int64_t row) const { return source_rows[row]; }
};

// Reads the files of `spec.data()`. An error names the file, the place in it and the way out.
// `needs` is null for a built-in model, which gets one flat input.
absl::StatusOr<JobData> LoadJobData(const v1::JobSpec& spec, const ModelNeeds* needs,
                                    Streaming streaming = Streaming::kLargeSets);

// Names the classes that a job on images will have, for the sake of a new head.
absl::StatusOr<std::vector<std::string>> ListImageClasses(const v1::JobSpec& spec);

// The files behind a worker's --private-data. `validation` may be empty.
struct SiteFiles {
  std::string train;
  std::string validation;
};

// As LoadJobData, for one site of a job with `data.private`. No width depends on its rows.
// `pooled` holds the `moments` of all sites together; if it is empty, the site's own stand in.
// Sites with the same columns and the same `pooled` get the same `preprocessing`, bit for bit.
absl::StatusOr<JobData> LoadSiteData(const v1::JobSpec& spec, const ModelNeeds* needs,
                                     const SiteFiles& files, std::span<const Moments> pooled);

// Reads a file as the job's own were read, and sets only `train`, `notices` and the two flags.
// Unless `labelled`, there is no field for a built-in loss, and the file need not hold one.
absl::StatusOr<JobData> LoadNewData(const std::string& path, const v1::JobSpec& spec,
                                    const ModelNeeds* needs,
                                    const stored::v1::Preprocessing& preprocessing, bool labelled);

}  // namespace muster
