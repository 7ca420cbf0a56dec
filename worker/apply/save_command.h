#pragma once

namespace muster {

// `muster save`. `argv[0]` is the command's name.
int RunSaveCommand(int argc, char** argv);

}  // namespace muster
