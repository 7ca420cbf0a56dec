// Commits the fault that its argument names, to show that a sanitized build still reports it.
#include <climits>
#include <string_view>
#include <thread>
#include <vector>

#include <absl/synchronization/mutex.h>

namespace {

int count = 0;
absl::Mutex first;
absl::Mutex second;

void CountUnder(absl::Mutex* mutex) {
  const absl::MutexLock lock(*mutex);
  ++count;
}

void LockInOrder(absl::Mutex* outer, absl::Mutex* inner) {
  const absl::MutexLock lock(*outer);
  CountUnder(inner);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view fault = argc == 2 ? argv[1] : "";
  {
    const std::jthread one(CountUnder, &first);
    const std::jthread other(CountUnder, fault == "data-race" ? &second : &first);
  }
  LockInOrder(&first, &second);
  if (fault == "lock-order-inversion") LockInOrder(&second, &first);
  if (fault == "heap-buffer-overflow") count = *(std::vector<int>(count).data() + count);
  if (fault == "ubsan_handle_add_overflow") count += INT_MAX;
}
