// Datasets of a table's encoded rows. A row holds its fields in turn, each as Gather gives it, so
// the CRC32C of all the bytes is the dataset's checksum.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <arrow/type_fwd.h>

#include "worker/data/data_files.h"
#include "worker/data/dataset.h"
#include "worker/data/table/table_budget.h"
#include "worker/data/table/temporary_file.h"

namespace muster {

int64_t EncodedBytes(const Field& field);
int64_t EncodedBytes(std::span<const Field> fields);

// `bytes` are in memory, or mapped.
std::unique_ptr<Dataset> RowsInBuffer(std::vector<Field> fields,
                                      std::shared_ptr<arrow::Buffer> bytes);

// Sets `examples` and `block_rows`. The dataset reads whole blocks of `file`, and keeps the latest.
void SetRowsInBlocks(std::vector<Field> fields, TemporaryFile file, const TableBudget& budget,
                     Encoded& encoded);

}  // namespace muster
