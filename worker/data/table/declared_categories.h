// The rules for data.categories.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"
#include "worker/data/row_list.h"
#include "worker/data/table/table.h"

namespace muster {

// The values in their order, spelt as the cells of a text column are once they are read.
absl::StatusOr<std::vector<std::string>> DeclaredValues(const v1::Data::Categories& declared,
                                                        bool is_label);

// For messages, where there is no file to match the names against.
bool DeclaresLabel(const v1::Data& data);

// The error leaves the place to the caller.
absl::Status NotDeclared(std::string_view word, std::span<const std::string> values);

// Refuses a cell of `rows` that is neither blank nor one of `column.declared`.
absl::Status CheckDeclaredCells(const Column& column, const RowList& rows, const RowPlaces& places);

}  // namespace muster
