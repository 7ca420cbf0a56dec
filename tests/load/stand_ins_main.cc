// Many stand-in workers in one process, until it is killed.
#include <deque>
#include <string>

#include <CLI/CLI.hpp>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include "common/machine/process.h"
#include "tests/load/stand_in.h"

namespace muster::load {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(10);

int Main(int argc, char** argv) {
  StandInOptions options;
  int first = 0;
  int count = 1;
  bool gloo = false;
  CLI::App app("Stands in for workers, and prints their milestones.");
  app.add_option("--coordinator", options.coordinator)->required();
  app.add_option("--first", first, "The number in the first one's name");
  app.add_option("--count", count);
  app.add_flag("--gloo", gloo, "Meet as Gloo does, and not as NCCL does");
  app.add_option("--hold-until", options.hold_until, "A file that a first member waits for");
  CLI11_PARSE(app, argc, argv);
  if (gloo) options.pattern = Pattern::kGloo;

  Tally tally(count);
  std::deque<StandIn> stand_ins;
  for (int number = first; number < first + count; ++number) {
    stand_ins.emplace_back(absl::StrFormat("node-%05d", number), options, tally);
  }
  while (true) {
    for (StandIn& stand_in : stand_ins) stand_in.Tick();
    absl::SleepFor(kTick);
  }
}

}  // namespace
}  // namespace muster::load

int main(int argc, char** argv) { return muster::RunMain(muster::load::Main, argc, argv); }
