#pragma once

#include <cstdint>
#include <memory>

#include <arrow/io/type_fwd.h>

namespace muster {

// Every read of an object is a request. The result serves small reads from a block that it has read
// ahead, and which grows while they go on in order.
std::shared_ptr<arrow::io::RandomAccessFile> ReadAhead(
    std::shared_ptr<arrow::io::RandomAccessFile> object, int64_t size);

}  // namespace muster
