#include "worker/data/tensors/row_reader.h"

#include <fcntl.h>
#include <unistd.h>

#include <utility>
#include <vector>

namespace muster {

RowReader::RowReader(int descriptor) : descriptor_(fcntl(descriptor, F_DUPFD_CLOEXEC, 0)) {
  // A job of very many files must leave descriptors for the connections.
  if (descriptor_ > sysconf(_SC_OPEN_MAX) / 2) close(std::exchange(descriptor_, -1));
}

RowReader::~RowReader() {
  if (descriptor_ >= 0) close(descriptor_);
}

const uint8_t* RowReader::Read(int64_t offset, size_t size) const {
  if (descriptor_ < 0) return nullptr;
  thread_local std::vector<uint8_t> buffer;
  if (buffer.size() < size) buffer.resize(size);
  const bool whole = std::cmp_equal(pread(descriptor_, buffer.data(), size, offset), size);
  return whole ? buffer.data() : nullptr;
}

}  // namespace muster
