#pragma once

#include <cstdint>
#include <string>

namespace muster {

// Where a job stands when a line is logged about it. With an empty name, there is no job.
struct JobPlace {
  std::string name;
  int64_t generation = 0;
  int64_t step = 0;
};

}  // namespace muster
