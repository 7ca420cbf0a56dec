#include "server/core/simulation/model_worker.h"

#include <algorithm>

#include <absl/log/absl_check.h>
#include <absl/strings/str_cat.h>

#include "common/protocol/packed_generation.h"
#include "common/protocol/protocol_version.h"

namespace muster::simulation {

using protocol::v1::Report;

ModelWorker::ModelWorker(const std::string& name, uint64_t incarnation) {
  hello_.set_name(name);
  hello_.set_incarnation(incarnation);
  hello_.add_devices("cpu");
  hello_.set_protocol_version(kProtocolVersion);
}

bool ModelWorker::Seated() const {
  return assignment().job_uid() == report_.job_uid() && assignment().seat() == report_.seat();
}

bool ModelWorker::wants_restore() const {
  return Seated() && assignment().restore() && report_.phase() == Report::READY && !state_;
}

int64_t ModelWorker::OwedCheckpoint() const {
  const int64_t request = assignment().checkpoint_request();
  return Seated() && state_ && request > answered_ ? request : 0;
}

void ModelWorker::OnPlan(protocol::v1::Plan plan) {
  if (plan.sequence() <= plan_.sequence()) return;
  plan_ = std::move(plan);
  if (!Seated()) return;
  const auto erase_if = [](auto& list, auto done) {
    list.erase(std::remove_if(list.begin(), list.end(), done), list.end());
  };
  erase_if(*report_.mutable_notes(),
           [&](const auto& note) { return note.number() <= assignment().handled_note(); });
  erase_if(*report_.mutable_metrics(),
           [&](const auto& line) { return line.step() <= assignment().logged_step(); });
}

Report ModelWorker::NextReport() {
  report_.set_sequence(report_.sequence() + 1);
  report_.clear_holdings();
  for (const ModelShards::Shard& shard : shards_.held) *report_.add_holdings() = shard.holding;
  return report_;
}

void ModelWorker::Act() {
  if (!Seated()) {
    Report fresh;
    fresh.set_sequence(report_.sequence());
    fresh.set_draining(report_.draining());
    fresh.set_job_uid(assignment().job_uid());
    fresh.set_seat(assignment().seat());
    if (plan_.has_assignment()) fresh.set_phase(Report::LOADING);
    report_ = fresh;
    state_.reset();
    shards_ = {};
    last_note_ = answered_ = 0;
  } else if (report_.phase() == Report::LOADING) {
    report_.set_phase(Report::READY);
    report_.mutable_identity()->set_data("the same everywhere");
    report_.set_steps_per_epoch(1);
  } else if (training()) {
    if (!assignment().train() || assignment().generation_number() != report_.generation())
      EndGeneration("aborted", "");
  } else if (assignment().generation_number() > report_.generation()) {
    EndGeneration("", "");
    report_.set_generation(assignment().generation_number());
    if (!assignment().train()) return;
    report_.set_phase(Report::TRAINING);
    generation_ = std::move(*plan_.mutable_assignment()->mutable_generation());
    ABSL_CHECK_OK(UnpackGeneration(report_.seat(), generation_));
  }
}

void ModelWorker::Adopt(State state) {
  state_ = state;
  report_.mutable_counters()->set_step(state.step);
  report_.mutable_counters()->set_train_seconds(kStepSeconds * static_cast<double>(state.step));
  report_.set_activity(report_.activity() + 1);
}

void ModelWorker::ApplyStep() {
  Adopt(state_->After(generation_.rates()));
  shards_.Advance();
  report_.add_metrics()->set_step(state_->step);
}

void ModelWorker::Validate() {
  protocol::v1::Note& note = *report_.add_notes();
  note.set_number(++last_note_);
  note.mutable_validation()->set_step(state_->step);
}

Report ModelWorker::WriteCheckpoint(bool fails) {
  protocol::v1::Note& note = *report_.add_notes();
  note.set_number(++last_note_);
  protocol::v1::WrittenCheckpoint& checkpoint = *note.mutable_checkpoint();
  checkpoint.set_folder(absl::StrCat(state_->step, "-", report_.seat()));
  checkpoint.set_request(OwedCheckpoint());
  checkpoint.mutable_manifest()->mutable_counters()->set_step(state_->step);
  answered_ = std::max(answered_, checkpoint.request());
  if (fails) checkpoint.set_error("the disk is full");
  Report left;
  *left.mutable_counters() = report_.counters();
  *left.mutable_metrics() = report_.metrics();
  left.add_notes()->set_number(1);
  *left.mutable_notes(0)->mutable_checkpoint() = checkpoint;
  left.mutable_notes(0)->mutable_checkpoint()->clear_request();
  return left;
}

void ModelWorker::EndGeneration(const std::string& error, const std::string& result) {
  report_.set_phase(Report::READY);
  report_.set_error(error);
  report_.set_result(result);
  report_.clear_output_error();
}

}  // namespace muster::simulation
