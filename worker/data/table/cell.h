// What the text of one cell says. All but TrimCell expect trimmed text.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace muster {

// Removes the spaces at the cell's ends, no-break and zero-width ones included.
std::string_view TrimCell(std::string_view cell);

// "NA", "null" and the like, which stand for no value in any column.
bool IsMissingMarker(std::string_view cell);
// Also accepts words such as "None" and "?", which in a column of text can be categories.
bool IsMissingNumber(std::string_view cell);

std::optional<bool> ParseBoolean(std::string_view cell);
// A number without thousands separators whose decimal mark is `decimal`. May be infinite.
std::optional<double> ParseNumber(std::string_view cell, char decimal);
// Like ParseNumber, but allows well-placed thousands separators.
std::optional<double> ParseGroupedNumber(std::string_view cell, char decimal);
// Whether this is a number under some convention.
bool IsNumber(std::string_view cell);
// Whether the value depends on the decimal mark, as that of "1.234" does.
bool IsAmbiguousNumber(std::string_view cell);
// Whether this is likelier a quantity or a date than a name: "12 kg", "$5", "2024-01-31".
bool ResemblesNumber(std::string_view cell);

// One spelling for what exporters write in several: "3.0" and "3", "TRUE" and "true".
std::string CategoryName(std::string_view cell);

// A key that is equal for UTF-8 texts that look the same, but are composed of other code points.
std::string ComposedForm(std::string_view word);
// Like ComposedForm, but also ignores case, spaces and a final period.
std::string LooseForm(std::string_view word);

}  // namespace muster
