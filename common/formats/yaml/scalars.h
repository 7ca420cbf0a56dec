// Numbers and truth values as people write them. The field decides the type, so quotes around a
// value make no difference. An error shows the text and the way out.
#pragma once

#include <string_view>

#include <absl/numeric/int128.h>
#include <absl/status/statusor.h>

namespace muster {

// Decimal and finite: 0.001, 1e-3, .5, +2, 1_000.
absl::StatusOr<double> ParseNumber(std::string_view text);

// Takes the forms of ParseNumber if they are whole: 010 is ten, and 1e4 and 64.0 are allowed.
// 10.000 is ambiguous.
absl::StatusOr<absl::int128> ParseInteger(std::string_view text, absl::int128 least,
                                          absl::int128 most);

// true, yes or on, and false, no or off, in any case.
absl::StatusOr<bool> ParseTruth(std::string_view text);

// The error for a number that has a comma in it.
absl::Status CommaInNumber(std::string_view text);

}  // namespace muster
