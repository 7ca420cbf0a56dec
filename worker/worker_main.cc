#include "common/machine/process.h"
#include "worker/apply/classes_command.h"
#include "worker/apply/command.h"
#include "worker/apply/save_command.h"
#include "worker/daemon/daemon.h"
#include "worker/kernels/blas/sgemm.h"

namespace muster {
namespace {

int Main(int argc, char** argv) {
  kernels::OverrideSgemm();
  if (argc > 1 && IsApplyCommand(argv[1])) return RunApplyCommand(argc - 1, argv + 1);
  if (argc > 1 && std::string_view(argv[1]) == "save") return RunSaveCommand(argc - 1, argv + 1);
  if (argc > 1 && std::string_view(argv[1]) == "image-classes") return RunClassesCommand();
  return RunWorkerDaemon(argc, argv, {});
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) { return muster::RunMain(muster::Main, argc, argv); }
