#include "server/output/result_files.h"

#include <algorithm>
#include <vector>

#include "common/base/status.h"
#include "common/formats/tensor_pieces.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"

namespace muster {

absl::Status MoveResultFiles(const std::string& staged, const std::string& output) {
  MUSTER_ASSIGN_OR_RETURN(std::vector<std::string> names, ListFolder(staged));
  std::erase_if(names, [](const std::string& name) { return !layout::IsModelShard(name); });
  // The weights that the job has started from may be there, and readers would prefer them.
  if (!names.empty()) MUSTER_RETURN_IF_ERROR(Remove(JoinPath(output, layout::kModel)));
  for (const std::string_view name : layout::kResultFiles) names.emplace_back(name);
  for (const std::string& name : names) {
    // A file that is not there was moved by an earlier try, or was not asked for.
    const std::string path = JoinPath(staged, name);
    MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(path));
    if (facts.exists()) MUSTER_RETURN_IF_ERROR(Move(path, JoinPath(output, name)));
  }
  return OpenOrJoin(JoinPath(output, layout::kModel)).status();
}

}  // namespace muster
