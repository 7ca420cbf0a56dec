#include "server/core/job_journal.h"

#include <algorithm>

#include <absl/strings/str_cat.h>

#include "common/base/proto_time.h"

namespace muster {
namespace {

constexpr int kMaxEvents = 1000;

}  // namespace

stored::v1::JobRecord& JobJournal::Change() {
  context_->effects.changed_jobs.insert(job().name());
  return record_;
}

void JobJournal::AddEvent(v1::Event::Kind kind, const std::string& message) {
  AddEventAt(job().step(), kind, message);
}

void JobJournal::AddNotice(const std::string& message, int64_t step) {
  if (std::ranges::none_of(job().events(),
                           [&](const v1::Event& event) { return event.message() == message; })) {
    AddEventAt(step, v1::Event::NOTICE, message);
  }
}

void JobJournal::AddEventAt(int64_t step, v1::Event::Kind kind, const std::string& message) {
  auto& events = *Change().mutable_job()->mutable_events();
  const int64_t number = events.empty() ? 1 : events.rbegin()->number() + 1;
  if (events.size() == kMaxEvents) events.erase(events.begin());
  v1::Event& event = *events.Add();
  event.set_number(number);
  *event.mutable_time() = ToProto(context_->now);
  event.set_kind(kind);
  event.set_step(step);
  event.set_message(message);
  context_->effects.log.push_back(
      {absl::StrCat("job ", job().name(), ", step ", step, ": ", message),
       {job().name(), job().generation(), step}});
}

void JobJournal::Queue(decltype(OutputTask::work) work) {
  context_->effects.tasks.push_back(
      {job().uid(), spec(), std::move(work), FromProto(job().create_time())});
}

}  // namespace muster
