#include <algorithm>
#include <csignal>
#include <map>

#include <CLI/CLI.hpp>

#include "common/base/status.h"
#include "common/machine/process.h"
#include "common/observe/logging.h"
#include "common/security/flags.h"
#include "server/cli/child.h"
#include "server/cli/commands.h"
#include "server/cli/train.h"

namespace muster {
namespace {

constexpr const char* kProgram = "muster";

using Command = absl::Status (*)(const Client&, const Arguments&);

void AddJobOptions(CLI::App& command, JobArguments& job) {
  command.add_option("job", job.file, "A job file in YAML or JSON, or - for standard input")
      ->type_name("FILE")
      ->required();
  command.add_option("--set", job.settings, "Change a field, as in optimizer.learning_rate=0.01")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
  command.add_option("--output", job.output, "Where the results go")->type_name("DIR");
  command.add_option("--resume-from", job.resume_from, "A checkpoint, or a folder of them")
      ->type_name("DIR");
  command.add_flag("--overwrite", job.overwrite, "Replace an earlier run's results");
}

CLI::App* AddTrain(CLI::App& app, TrainArguments& train) {
  CLI::App* command = app.add_subcommand("train", "Run a job on this machine");
  AddJobOptions(*command, train.job);
  command
      ->add_option("--workers", train.workers,
                   "Worker processes, each with one device unless --devices says more")
      ->check(CLI::Range(1, kMaxLocalWorkers));
  command
      ->add_option("--devices", train.devices, "For each worker, such as cpu,cpu or cuda:0,cuda:1")
      ->type_name("LIST");
  command->add_option("--threads", train.threads, "For each CPU device")
      ->check(CLI::Range(1, 1024));
  command->add_option("--http", train.http, "Where on loopback to serve the dashboard and /metrics")
      ->type_name("HOST:PORT");
  command->add_flag("--json", train.json, "Print the job as it changes, as lines of JSON");
  return command;
}

std::map<const CLI::App*, Command> AddClientCommands(CLI::App& app, Arguments& arguments) {
  std::map<const CLI::App*, Command> all;
  const auto add = [&](const char* name, const char* subject, Command run,
                       const char* description) {
    CLI::App* command = app.add_subcommand(name, description);
    if (subject != nullptr) command->add_option(subject, arguments.name, "Its name")->required();
    command->add_option("--coordinator", arguments.coordinator)
        ->type_name("HOST:PORT")
        ->envname("MUSTER_COORDINATOR")
        ->capture_default_str();
    const auto [token, cert, key, ca] = AddClientSecurityOptions(*command, arguments.security);
    token->envname("MUSTER_TOKEN_FILE");
    cert->envname("MUSTER_TLS_CERT");
    key->envname("MUSTER_TLS_KEY");
    ca->envname("MUSTER_TLS_CA");
    all[command] = run;
    return command;
  };

  CLI::App* submit = add("submit", nullptr, commands::Submit, "Queue a job on a coordinator");
  AddJobOptions(*submit, arguments.job);
  submit->add_flag("--wait", arguments.wait, "Watch it, and exit 0 only if it succeeds");
  submit->add_flag("--validate-only", arguments.validate_only,
                   "Print the job with its defaults, and create nothing");
  for (CLI::App* command :
       {add("list", nullptr, commands::List, "List the jobs"),
        add("status", "job", commands::Status, "Show a job and its latest events"),
        add("workers", nullptr, commands::Workers, "List the workers")}) {
    command->add_flag("--json", arguments.json, "Print all fields, as JSON");
  }
  add("watch", "job", commands::Watch, "Follow a job to its end");
  add("pause", "job", commands::Pause, "Stop a job at a step boundary; it keeps its workers");
  add("resume", "job", commands::Resume, "Go on with a paused job");
  add("cancel", "job", commands::Cancel, "End a job");
  add("checkpoint", "job", commands::Checkpoint, "Save a job's state now");
  add("update", "job", commands::Update,
      "Change the optimizer's settings, limits, workers or checkpoints of a job")
      ->add_option("settings", arguments.settings, "Such as optimizer.learning_rate=0.01")
      ->type_name("KEY=VALUE")
      ->required();
  add("cooldown", "job", commands::Cooldown, "Let a job's learning rate fall to 0, and then end it")
      ->add_option("--steps", arguments.steps, "How many steps that takes")
      ->type_name("N")
      ->required();
  CLI::App* fetch =
      add("fetch", "job", commands::Fetch, "Copy a job's weights into a safetensors file");
  fetch->add_option("file", arguments.file)->type_name("FILE")->required();
  fetch->add_flag("--overwrite", arguments.overwrite, "Replace the file if it exists");
  add("delete", "job", commands::Delete, "Forget a job that has ended");
  add("drain", "worker", commands::Drain, "Have a worker leave at a step boundary, and exit");
  return all;
}

// They read a job's output as a worker does, so the worker runs them. It reads their arguments too,
// even --help.
void AddWorkerCommands(CLI::App& app) {
  for (const auto& [name, description] :
       {std::pair{"eval", "Score a finished job's model on a file"},
        {"predict", "Apply a finished job's model to each row of a file"},
        {"save", "Write a pretrained model's result as a Hugging Face folder"}}) {
    app.add_subcommand(name, description)->prefix_command()->set_help_flag();
  }
}

absl::Status Run(Command command, const Arguments& arguments) {
  MUSTER_ASSIGN_OR_RETURN(const Client client,
                          Client::Connect(arguments.coordinator, arguments.security));
  return command(client, arguments);
}

int Main(int argc, char** argv) {
  CLI::App app("Trains models on one machine or many.", kProgram);
  app.set_version_flag("--version", kVersion);
  app.require_subcommand(0, 1);
  TrainArguments train_arguments;
  const CLI::App* train = AddTrain(app, train_arguments);
  AddWorkerCommands(app);
  Arguments arguments;
  const std::map<const CLI::App*, Command> commands = AddClientCommands(app, arguments);
  app.add_option("--coordinator", arguments.coordinator)->group("");
  CLI11_PARSE(app, argc, argv);
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return 1;
  }

  StartLogging({.warnings_only = true});
  const CLI::App* chosen = app.get_subcommands().front();
  if (chosen->get_prefix_command()) {
    char** first = std::find(argv + 1, argv + argc, chosen->get_name());
    return ExitStatus(kProgram, Become("muster-worker", {first, argv + argc}));
  }
  const absl::Status status =
      chosen == train ? Train(train_arguments) : Run(commands.at(chosen), arguments);
  return absl::IsCancelled(status) && chosen == train ? kSignalExitBase + SIGINT
                                                      : ExitStatus(kProgram, status);
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) { return muster::RunMain(muster::Main, argc, argv); }
