// The flags that both daemons have for where jobs may read and write.
#pragma once

#include <CLI/CLI.hpp>

#include "common/storage/roots.h"

namespace muster {

inline void AddStorageOptions(CLI::App& app, Roots& roots) {
  roots.program = app.get_name();
  const auto add = [&](const char* name, std::vector<std::string>& paths, const char* description) {
    app.add_option(name, paths, description)
        ->type_name("PATH")
        ->allow_extra_args(false)
        ->group("Security");
  };
  add("--data-root", roots.data,
      "A folder or s3:// prefix that jobs may read; may be repeated. With a root of "
      "either kind, jobs reach nothing outside the roots");
  add("--output-root", roots.output,
      "A folder or s3:// prefix that jobs may write and read; may be repeated");
}

}  // namespace muster
