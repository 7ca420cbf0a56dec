#include "common/spec/pretrained_spec.h"

#include "common/base/status.h"
#include "common/spec/field_checks.h"
#include "common/spec/job_spec.h"

namespace muster {
namespace {

constexpr int kMaxLoraRank = 4096;
constexpr int kMaxRowLength = 1 << 24;

void ResolveLora(v1::Model::Lora& lora, FieldChecks& checks) {
  if (!lora.has_rank()) lora.set_rank(8);
  if (!lora.has_alpha()) lora.set_alpha(2.0 * lora.rank());
  if (!lora.has_dropout()) lora.set_dropout(0);
  checks.Between("model.pretrained.lora.rank", lora.rank(), 1, kMaxLoraRank);
  checks.Require(lora.alpha() > 0, "model.pretrained.lora.alpha", lora.alpha(), " must be above 0");
  checks.BelowOne("model.pretrained.lora.dropout", lora.dropout());
}

void CheckUnusedFields(const v1::JobSpec& spec, FieldChecks& checks) {
  const v1::Data& data = spec.data();
  for (const auto& [field, is_set] :
       {std::pair{"loss", spec.loss() != v1::LOSS_UNSPECIFIED},
        {"data.exclude", !data.exclude().empty()},
        {"data.standardize", data.standardize()},
        {"data.categorical", !data.categorical().empty()},
        {"data.categories", !data.categories().empty() && !data.has_images()},
        {"data.classes", data.has_classes()},
        {"data.private", data.has_private_()}}) {
    checks.Require(!is_set, field, "cannot be used with model.pretrained; remove it");
  }
  checks.Require(!data.has_sequence_length(), "data.sequence_length",
                 "is for token streams; with model.pretrained, set data.max_length");
}

}  // namespace

absl::StatusOr<v1::JobSpec> ResolvePretrained(v1::JobSpec spec) {
  FieldChecks checks;
  checks.WellFormed(spec);
  v1::Model::Pretrained& model = *spec.mutable_model()->mutable_pretrained();
  checks.Require(!model.name().empty(), "model.pretrained.name",
                 "is required; name a model on the Hugging Face hub, or a folder");
  if (model.has_lora()) ResolveLora(*model.mutable_lora(), checks);
  if (spec.data().has_max_length()) {
    checks.Between("data.max_length", spec.data().max_length(), 2, kMaxRowLength);
  }
  CheckUnusedFields(spec, checks);
  MUSTER_RETURN_IF_ERROR(checks.status());

  // A stand-in for the prepared job takes all other fields through a job's checks.
  v1::JobSpec stand_in = spec;
  stand_in.mutable_model()->mutable_exported()->set_path("/model.pt2");
  // The task decides the loss, so what depends on that is checked once the job is prepared.
  stand_in.set_loss(v1::CROSS_ENTROPY);
  stand_in.mutable_data()->clear_text();
  stand_in.mutable_data()->clear_max_length();
  MUSTER_ASSIGN_OR_RETURN(stand_in, ResolveSpec(std::move(stand_in)));
  if (spec.data().has_csv()) *spec.mutable_data()->mutable_csv() = stand_in.data().csv();
  return spec;
}

void UsePrepared(const v1::JobSpec& prepared, v1::JobSpec& spec) {
  *spec.mutable_model()->mutable_exported() = prepared.model().exported();
  spec.set_loss(prepared.loss());
  v1::Data& data = *spec.mutable_data();
  *data.mutable_train() = prepared.data().train();
  *data.mutable_validation() = prepared.data().validation();
  *data.mutable_mix() = prepared.data().mix();
  if (prepared.data().has_images()) {
    *data.mutable_images() = prepared.data().images();
    *data.mutable_categories() = prepared.data().categories();
    return;
  }
  data.clear_text();
  data.clear_label();
  data.clear_max_length();
  data.clear_csv();
}

}  // namespace muster
