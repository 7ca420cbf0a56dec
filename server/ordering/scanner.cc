#include "server/ordering/scanner.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <numeric>

#include "common/base/status.h"

namespace muster {
namespace {

// What a waiting vector takes beside its numbers.
constexpr int64_t kEntryBytes = 128;

// In sixteen independent sums, which the compiler keeps in vector registers. Their order is fixed,
// so a job that resumes on another processor gets the same signs.
float Dot(std::span<const float> a, std::span<const float> b) {
  std::array<float, 16> sums{};
  size_t at = 0;
  for (; at + sums.size() <= a.size(); at += sums.size()) {
    for (size_t lane = 0; lane < sums.size(); ++lane) sums[lane] += a[at + lane] * b[at + lane];
  }
  for (; at < a.size(); ++at) sums[at % sums.size()] += a[at] * b[at];
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

// An empty `from` stands for zeros.
template <typename From, typename T>
bool Fill(const From& from, std::vector<T>& to) {
  if (from.size() != std::ssize(to)) return from.empty();
  std::ranges::copy(from, to.begin());
  return true;
}

}  // namespace

Scanner::Scanner(LaneShape shape)
    : shape_(std::move(shape)),
      offsets_(SignOffsets(shape_)),
      sums_(shape_.shared_sum() ? 1 : shape_.partitions_size(),
            std::vector<float>(shape_.length())) {
  if (shape_.pairs()) return;
  centres_.assign(shape_.partitions_size(), {.mean = std::vector<float>(shape_.length()),
                                             .sum = std::vector<double>(shape_.length())});
}

absl::StatusOr<Scanner> Scanner::Resume(LaneShape shape, const stored::v1::Scan& scan) {
  MUSTER_RETURN_IF_ERROR(CheckLaneShape(shape));
  Scanner scanner(std::move(shape));
  scanner.steps_ = scan.steps();
  scanner.signs_ = scan.signs();
  scanner.signs_.resize((scanner.offsets_.back() + 7) / 8);
  bool fits = scan.steps() >= 0 && scan.steps() <= StepsPerEpoch(scanner.shape_) &&
              scan.sums_size() <= std::ssize(scanner.sums_) &&
              scan.centres_size() <= std::ssize(scanner.centres_);
  for (int index = 0; fits && index < scan.sums_size(); ++index) {
    fits = Fill(scan.sums(index).values(), scanner.sums_[index]);
  }
  for (int index = 0; fits && index < scan.centres_size(); ++index) {
    Centre& centre = scanner.centres_[index];
    centre.count = scan.centres(index).count();
    fits = Fill(scan.centres(index).mean(), centre.mean) &&
           Fill(scan.centres(index).sum(), centre.sum);
  }
  for (const stored::v1::Scan::Waiting& waiting : scan.waiting()) {
    const int partition = waiting.partition();
    fits = fits && partition >= 0 && partition < scanner.shape_.partitions_size() &&
           waiting.index() >= 0 &&
           waiting.index() < scanner.offsets_[partition + 1] - scanner.offsets_[partition] &&
           waiting.values_size() == scanner.shape_.length();
    scanner.waiting_[{waiting.index(), partition}] = {
        waiting.rows(), {waiting.values().begin(), waiting.values().end()}};
  }
  if (!fits) return Invalid("the state of the ordering does not fit the job");
  return scanner;
}

stored::v1::Scan Scanner::Save() const {
  stored::v1::Scan scan;
  scan.set_steps(steps_);
  scan.set_signs(signs_);
  for (const std::vector<float>& sum : sums_) {
    scan.add_sums()->mutable_values()->Assign(sum.begin(), sum.end());
  }
  for (const auto& [turn, waiting] : waiting_) {
    stored::v1::Scan::Waiting& saved = *scan.add_waiting();
    saved.set_index(turn.first);
    saved.set_partition(turn.second);
    saved.set_rows(waiting.rows);
    saved.mutable_values()->Assign(waiting.values.begin(), waiting.values.end());
  }
  for (const Centre& centre : centres_) {
    stored::v1::Scan::Centre& saved = *scan.add_centres();
    saved.mutable_mean()->Assign(centre.mean.begin(), centre.mean.end());
    saved.mutable_sum()->Assign(centre.sum.begin(), centre.sum.end());
    saved.set_count(centre.count);
  }
  return scan;
}

double Scanner::SumOfSquares() const {
  double total = 0;
  for (const std::vector<float>& sum : sums_) total += Dot(sum, sum);
  return total;
}

void Scanner::Take(const Unit& unit, const char* bytes) {
  std::vector<float> values(shape_.length());
  std::memcpy(values.data(), bytes, values.size() * sizeof(float));
  Waiting& waiting = waiting_[{unit.index, unit.partition}];
  if (waiting.rows > 0) {
    std::ranges::transform(values, waiting.values, values.begin(), std::plus());
  }
  waiting = {waiting.rows + unit.rows, std::move(values)};
}

Scanner::Turn Scanner::Frontier() const {
  Turn earliest{std::numeric_limits<int64_t>::max(), 0};
  for (int index = 0; index < shape_.partitions_size(); ++index) {
    const int64_t whole = RowsDone(shape_.partitions(index), steps_) / RowsPerSign(shape_);
    if (whole < offsets_[index + 1] - offsets_[index])
      earliest = std::min(earliest, {whole, index});
  }
  return earliest;
}

void Scanner::Step(std::span<const protocol::v1::Chunk> chunks) {
  const int64_t vector_bytes = shape_.length() * int64_t{sizeof(float)};
  for (const protocol::v1::Chunk& chunk : chunks) {
    if (chunk.values().empty()) continue;
    const char* next = chunk.values().data();
    for (const Unit& unit : UnitsOf(shape_, steps_, chunk.first(), chunk.rows())) {
      Take(unit, std::exchange(next, next + vector_bytes));
    }
  }
  ++steps_;

  const Turn frontier = Frontier();
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto [index, partition] = next->first;
    const bool must_wait = shape_.shared_sum() && next->first > frontier;
    if (must_wait && std::ssize(waiting_) * (vector_bytes + kEntryBytes) <= kMaxWaitingBytes) break;
    if (index >= RowsDone(shape_.partitions(partition), steps_) / RowsPerSign(shape_)) {
      ++next;
      continue;
    }
    if (next->second.rows == RowsPerSign(shape_)) Sign(next->first, next->second.values);
    next = waiting_.erase(next);
  }
}

void Scanner::Sign(Turn turn, std::vector<float>& values) {
  const auto [index, partition] = turn;
  // The square also overflows for a vector that would make the sum do so.
  if (!std::isfinite(Dot(values, values))) return;
  if (!centres_.empty()) {
    Centre& centre = centres_[partition];
    ++centre.count;
    std::ranges::transform(centre.sum, values, centre.sum.begin(), std::plus());
    std::ranges::transform(values, centre.mean, values.begin(), std::minus());
  }
  std::vector<float>& sum = sums_[shape_.shared_sum() ? 0 : partition];
  if (Dot(sum, values) <= 0) {
    std::ranges::transform(sum, values, sum.begin(), std::plus());
    return;
  }
  std::ranges::transform(sum, values, sum.begin(), std::minus());
  const int64_t bit = offsets_[partition] + index;
  signs_[bit / 8] = static_cast<char>(static_cast<uint8_t>(signs_[bit / 8]) | 1U << (bit % 8));
}

}  // namespace muster
