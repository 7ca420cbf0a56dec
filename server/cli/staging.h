#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"

namespace muster {

// Copies the local files of jobs to a place that a pool reads. Each file, or each set of files that
// belong together, goes into a folder that is named by the SHA-256 of its content. So what is there
// is never copied again, and never changes under a job that reads it.
class Stager {
 public:
  // `place` is an absolute path, or an s3:// address.
  explicit Stager(std::string place) : place_(std::move(place)) {}

  // Reads the files of `spec`, and makes it name their copies. It writes nothing.
  absl::Status Redirect(v1::JobSpec& spec);
  // Makes the copies that are missing, and says so on standard error. A copy appears whole.
  absl::Status Copy() const;

 private:
  struct File {
    std::string source;
    int64_t size = 0;
    std::string digest;
  };

  // Each of these takes one path of a spec.
  bool NeedsCopy(const std::string& path) const;
  absl::Status RedirectRows(std::string& path, bool are_images);
  absl::Status RedirectArchive(std::string& path);
  absl::Status RedirectWeights(std::string& path);
  absl::Status RedirectCheckpoint(std::string& path);
  absl::Status RedirectFile(std::string& path);

  // Plans the copies of these files and folders in `folder`. Returns where they will be.
  absl::StatusOr<std::string> AddTogether(const std::string& folder,
                                          const std::vector<std::string>& names);
  absl::StatusOr<File> Describe(const std::string& path);
  absl::Status CopyFile(const File& file, const std::string& target) const;

  std::string place_;
  // By source, so that a sweep reads each file once.
  std::map<std::string, File> described_;
  // By target.
  std::map<std::string, File> copies_;
};

}  // namespace muster
