// The flags that both daemons have for where jobs may read and write.
#pragma once

#include <CLI/CLI.hpp>
#include <absl/status/status.h>

#include "common/storage/roots.h"

namespace muster {

inline void AddStorageOptions(CLI::App& app, Roots& roots) {
  roots.program = app.get_name();
  app.add_option("--data-root", roots.data,
                 "A folder or s3:// prefix that jobs may read; may be repeated. With a root of "
                 "either kind, jobs reach nothing outside the roots")
      ->type_name("PATH")
      ->allow_extra_args(false)
      ->group("Security");
  app.add_option("--output-root", roots.output,
                 "A folder or s3:// prefix that jobs may write and read; may be repeated")
      ->type_name("PATH")
      ->allow_extra_args(false)
      ->group("Security");
}

}  // namespace muster
