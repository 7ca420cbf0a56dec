#include "common/storage/tail.h"

#include <algorithm>
#include <set>
#include <span>
#include <vector>

#include "common/base/status.h"

namespace muster {
namespace {

constexpr int64_t kRatio = 4;

struct Piece {
  std::string path;
  int64_t size;
};

// A file and the pieces of its tail, in order.
struct Chain {
  // The file itself comes first.
  std::vector<Piece> pieces;
  // Where another piece would go.
  std::string next;
};

// Removes the pieces that are not in it, which a merge has left behind.
absl::StatusOr<Chain> FindChain(Store& store, const std::string& path, int64_t size) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, store.List(TailOf(path)));
  std::set<std::string> others;
  for (const std::string& name : names) others.insert(absl::StrCat(TailOf(path), "/", name));
  Chain chain{.pieces = {{path, size}}};
  for (int64_t end = size;; end += chain.pieces.back().size) {
    chain.next = PieceOfTail(path, end);
    if (others.erase(chain.next) == 0) break;
    MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, store.Examine(chain.next));
    chain.pieces.push_back({chain.next, facts.size});
  }
  for (const std::string& other : others) MUSTER_RETURN_IF_ERROR(store.Remove(other));
  return chain;
}

// Replaces the first of `pieces` with all of them and `content`.
absl::Status Merge(Store& store, std::span<const Piece> pieces, std::string_view content) {
  return store.Write(pieces.front().path, [&](Store::Sink sink) -> absl::Status {
    for (const Piece& piece : pieces) {
      if (piece.size == 0) continue;
      MUSTER_ASSIGN_OR_RETURN(const Store::File file, store.Open(piece.path));
      MUSTER_RETURN_IF_ERROR(CopyBytes(*file, piece.size, sink));
    }
    return sink(content);
  });
}

}  // namespace

absl::Status AppendWithTail(Store& store, const std::string& path, std::string_view content) {
  MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, store.Examine(path));
  if (facts.exists() && content.empty()) return absl::OkStatus();
  if (facts.size < kLeastBytesWithTail) return Merge(store, {{{path, facts.size}}}, content);

  MUSTER_ASSIGN_OR_RETURN(Chain chain, FindChain(store, path, facts.size));
  std::vector<Piece>& pieces = chain.pieces;
  pieces.push_back({chain.next, 0});
  size_t first = pieces.size() - 1;
  for (int64_t merged = std::ssize(content); first > 0; merged += pieces[--first].size) {
    if (pieces[first - 1].size >= std::max(kLeastBytesWithTail, kRatio * merged)) break;
  }
  MUSTER_RETURN_IF_ERROR(Merge(store, std::span(pieces).subspan(first), content));
  for (size_t index = first + 1; index + 1 < pieces.size(); ++index) {
    // The append counts already, and the next one tries again.
    store.Remove(pieces[index].path).IgnoreError();
  }
  return absl::OkStatus();
}

absl::Status FoldTail(Store& store, const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, store.Examine(path));
  if (facts.size < kLeastBytesWithTail) return absl::OkStatus();
  MUSTER_ASSIGN_OR_RETURN(const Chain chain, FindChain(store, path, facts.size));
  if (chain.pieces.size() > 1) MUSTER_RETURN_IF_ERROR(Merge(store, chain.pieces, ""));
  return store.Remove(TailOf(path));
}

}  // namespace muster
