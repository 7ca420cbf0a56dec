#include "worker/data/table/table_file.h"

#include "common/base/status.h"
#include "worker/data/data_limits.h"

namespace muster {

absl::Status TableSink::CheckRoomFor(int64_t rows, const std::string& path) const {
  if (rows <= max_rows - places->rows()) return absl::OkStatus();
  return Invalid(path, ": takes the table past the limit of ", kMaxTableRows, " rows or ",
                 kMaxTableCells, " cells; save larger data as safetensors");
}

}  // namespace muster
