#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <string>

#include <absl/status/status.h>

namespace muster {

// Tells whether reads of a mapped file have seen what it held at first.
class ChangeDetector {
 public:
  // While one exists, its thread reads zeros from a page that a mapped file has lost, in place of
  // the SIGBUS that would end the process.
  class Reading {
   public:
    Reading();
    Reading(const Reading&) = delete;
    Reading& operator=(const Reading&) = delete;
    ~Reading();

   private:
    bool outer_;
  };

  // `descriptor` is the mapped file's, which for an object is a copy. It is not kept.
  ChangeDetector(std::string path, int descriptor);

  // Call after the reads: a writer changes the file's time before its bytes. Without a descriptor
  // of the mapped file, -1 makes it look the path up.
  absl::Status Check(int descriptor) const;
  // Fails if any mapped file has lost a page. After a failure of the disk, there is no other sign.
  absl::Status CheckNoPageLost() const;

 private:
  std::string path_;
  struct stat at_first_{};
  int64_t lost_pages_at_first_;
};

}  // namespace muster
