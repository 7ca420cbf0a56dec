#pragma once

#include <string>

#include <CLI/CLI.hpp>
#include <absl/time/time.h>

namespace muster {

// An option such as "5s" or "300ms", whose default is the present value of `duration`.
inline void AddDurationOption(CLI::App& app, const std::string& name, absl::Duration& duration,
                              const std::string& description) {
  const auto parse = [name, &duration](const std::string& text) {
    if (!absl::ParseDuration(text, &duration) || duration < absl::Milliseconds(200) ||
        duration > absl::Hours(24)) {
      throw CLI::ValidationError(name, text + " is not a time from 200ms to 24h, such as 5s");
    }
  };
  app.add_option_function<std::string>(name, parse, description)
      ->type_name("TIME")
      ->default_str(absl::FormatDuration(duration));
}

}  // namespace muster
