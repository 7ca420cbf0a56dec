// `muster eval` and `muster predict`. They need LibTorch, so the CLI hands them to the worker.
#pragma once

#include <string_view>

namespace muster {

inline bool IsApplyCommand(std::string_view word) { return word == "eval" || word == "predict"; }

// `argv[0]` is the command's name.
int RunApplyCommand(int argc, char** argv);

}  // namespace muster
