#pragma once

namespace muster {

// Points OpenSSL at the configuration and the CA bundle that are installed with this program, if
// there are any and the environment names no others. Call it before starting a thread.
void UseBundledFiles();

}  // namespace muster
