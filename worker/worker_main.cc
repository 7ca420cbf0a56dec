#include "common/process.h"
#include "worker/agent/daemon.h"

int main(int argc, char** argv) {
  return muster::RunMain(
      [](int count, char** arguments) { return muster::RunWorkerDaemon(count, arguments, {}); },
      argc, argv);
}
