// Jobs and workers as text for people.
#pragma once

#include <string>
#include <vector>

#include "muster/v1/job.pb.h"

namespace muster {

// "step 120/600  loss 0.31  52.1k examples/s  4s left"
std::string ProgressText(const v1::Job& job);
std::string ValidationText(const v1::Validation& validation);
std::string EventText(const v1::Event& event);
std::string StatusText(const v1::Job& job);

std::string JobTable(const std::vector<v1::Job>& jobs);
std::string WorkerTable(const std::vector<v1::Worker>& workers);

// Quotes `text` as one word for a POSIX shell.
std::string ShellWord(const std::string& text);

}  // namespace muster
