#pragma once

namespace muster {

// From now on, LibTorch's warnings on the calling thread go to the log, each of them only once in
// the life of the process. cuDNN's recurrent layers would otherwise print one in every call.
void LogEachWarningOnce();

}  // namespace muster
