#include "worker/job/mailbox.h"

#include <gtest/gtest.h>

namespace muster {
namespace {

using protocol::v1::Report;

TEST(Mailbox, SendsABacklogInPiecesAndOnlyThenTheEndOfTheGeneration) {
  constexpr int kSteps = 20'000;
  Mailbox mailbox;
  protocol::v1::StepMetrics line;
  line.mutable_partitions()->Resize(500, 1000);
  for (int step = 1; step <= kSteps; ++step) {
    line.set_step(step);
    mailbox.PostMetrics(line);
  }
  mailbox.PostNote({});
  mailbox.Announce([](Report& report) { report.set_phase(Report::READY); });

  Mailbox::Cursor cursor;
  int64_t steps = 0;
  int notes = 0;
  for (Report report; report.phase() != Report::READY;) {
    ASSERT_EQ(notes, 0) << "a checkpoint's note came before its lines";
    report = mailbox.NextReport(cursor);
    EXPECT_LT(report.ByteSizeLong(), 2U << 20);
    for (const auto& sent : report.metrics()) ASSERT_EQ(sent.step(), ++steps);
    notes += report.notes_size();
  }
  EXPECT_EQ(steps, kSteps);
  EXPECT_EQ(notes, 1);
}

TEST(Mailbox, WithoutACoordinatorKeepsTheTwoNewestCheckpointsAndTheBest) {
  Mailbox mailbox;
  for (int step = 1; step <= 5; ++step) {
    protocol::v1::Note note;
    note.mutable_checkpoint()->set_folder(std::to_string(step));
    stored::v1::Counters& counters =
        *note.mutable_checkpoint()->mutable_manifest()->mutable_counters();
    counters.set_step(step);
    counters.mutable_standing()->set_best_step(2);
    mailbox.PostNote(note);
  }
  mailbox.set_in_contact(true);
  EXPECT_TRUE(mailbox.WithdrawOldCheckpoints().empty());
  mailbox.set_in_contact(false);
  EXPECT_EQ(mailbox.WithdrawOldCheckpoints(), (std::vector<std::string>{"3", "1"}));
}

}  // namespace
}  // namespace muster
