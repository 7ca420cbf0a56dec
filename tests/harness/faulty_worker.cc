#include "tests/harness/scripted_faults.h"

int main(int argc, char** argv) { return muster::RunFaultyWorker(argc, argv); }
