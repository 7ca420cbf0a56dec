#include "common/storage/scratch_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include <arrow/io/file.h>

#include "common/base/status.h"
#include "common/storage/arrow_status.h"

namespace muster {

absl::StatusOr<Store::File> MapScratchFile(Store::Produce produce) {
  std::error_code error;
  const std::string folder = std::filesystem::temp_directory_path(error);
  if (error) return Refused("cannot be copied to $TMPDIR: ", error.message());
  const std::string place = absl::StrCat("cannot be copied to ", folder, " ($TMPDIR)");
  std::string name = folder + "/muster-copy-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, place);
  unlink(name.c_str());
  MUSTER_ASSIGN_OR_RETURN(const auto copy,
                          FromArrow(arrow::io::FileOutputStream::Open(descriptor)));
  MUSTER_RETURN_IF_ERROR(produce([&](std::string_view bytes) {
    return At(place, FromArrow(copy->Write(bytes.data(), std::ssize(bytes))));
  }));
  return FromArrow(arrow::io::MemoryMappedFile::Open(absl::StrCat("/proc/self/fd/", descriptor),
                                                     arrow::io::FileMode::READ));
}

}  // namespace muster
