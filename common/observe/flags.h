#pragma once

#include <string>

#include <CLI/CLI.hpp>

#include "common/observe/logging.h"

namespace muster {

inline void AddLogOptions(CLI::App& app, LogOptions& options) {
  app.add_option_function<std::string>(
         "--log-format", [&options](const std::string& format) { options.json = format == "json"; },
         "Of the lines on standard error")
      ->check(CLI::IsMember({"text", "json"}))
      ->default_str("text");
  app.add_flag("--quiet", options.warnings_only, "Log only warnings and errors");
}

}  // namespace muster
