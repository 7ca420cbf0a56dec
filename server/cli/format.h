// Jobs and workers as text for people.
#pragma once

#include <string>
#include <vector>

#include "muster/v1/job_service.pb.h"

namespace muster {

// "step 120/600  loss 0.31  52.1k examples/s  4s left"
std::string ProgressText(const v1::Job& job);
// "loss 0.31, accuracy 91.20%"
std::string ScoresText(const v1::Validation& validation);
std::string ValidationText(const v1::Validation& validation);
std::string EventText(const v1::Event& event);
std::string StatusText(const v1::Job& job);
// The workers' lines and the job's events, in the order of their times.
std::string LogText(const v1::Job& job, const v1::GetJobLogResponse& log);

// Aligns rows of equal length.
std::string Table(const std::vector<std::vector<std::string>>& rows);
std::string JobTable(const std::vector<v1::Job>& jobs);
std::string WorkerTable(const std::vector<v1::Worker>& workers);

// Quotes `text` as one word for a POSIX shell.
std::string ShellWord(const std::string& text);

}  // namespace muster
