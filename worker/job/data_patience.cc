#include "worker/job/data_patience.h"

#include <atomic>
#include <memory>

#include <absl/strings/str_cat.h>

#include "worker/data/image_rows.h"
#include "worker/data/remote_rows.h"

namespace muster {
namespace {

void SetPatience(const JobData& data, const Patience& patience) {
  for (const Dataset* rows : {data.train.get(), data.validation.get()}) {
    if (rows == nullptr) continue;
    if (rows->remote() != nullptr) rows->remote()->WaitWith(patience);
    if (rows->images() != nullptr) rows->images()->WaitWith(patience);
  }
}

}  // namespace

DataPatience::DataPatience(const JobData* data, Mailbox* mailbox, const std::stop_token& abort)
    : data_(data) {
  const auto noticed_step = std::make_shared<std::atomic<int64_t>>(-1);
  SetPatience(*data, [=](const absl::Status& trouble) {
    mailbox->PostActivity();
    if (abort.stop_requested()) return false;
    if (trouble.ok()) return true;
    if (const int64_t step = mailbox->Summarize().job.step; noticed_step->exchange(step) != step) {
      mailbox->PostNotice(step, absl::StrCat("waiting for the data: ", trouble.message()));
    }
    return !mailbox->stop_wanted();
  });
}

DataPatience::~DataPatience() { SetPatience(*data_, nullptr); }

}  // namespace muster
