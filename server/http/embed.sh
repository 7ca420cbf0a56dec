#!/usr/bin/env bash
# Prints the definition of PageFiles() for the given text files.
set -euo pipefail

echo '#include "server/http/page_files.h"'
echo 'std::map<std::string, std::string_view> muster::PageFiles() { return {'
for file in "$@"; do
  printf '{"%s", R"embedded(%s\n)embedded"},\n' "$(basename "$file")" "$(<"$file")"
done
echo '}; }'
