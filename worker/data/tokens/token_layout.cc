#include "worker/data/tokens/token_layout.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/base/status.h"
#include "worker/data/model_fit.h"

namespace muster {
namespace {

TokenRole RoleOf(const InputNeed& input) {
  if (input.name == "attention_mask") return TokenRole::kAttentionMask;
  if (input.name == "position_ids") return TokenRole::kPositions;
  if (input.name == "token_type_ids") return TokenRole::kZeros;
  const bool is_label =
      input.name == "labels" || input.name == "targets" || input.name == "y" || input.ignore_index;
  return is_label ? TokenRole::kNextTokens : TokenRole::kTokens;
}

absl::Status AssignRoles(const DataRequest& request, TokenLayout& layout) {
  const v1::Loss loss = request.spec->loss();
  if (loss != v1::MODEL && loss != v1::CROSS_ENTROPY) {
    return Invalid("the loss is not one for tokens; use cross_entropy or model");
  }
  for (const InputNeed& input : request.needs->inputs) {
    const TokenRole role = RoleOf(input);
    const bool is_label = role == TokenRole::kNextTokens;
    if (is_label && loss != v1::MODEL) {
      return Invalid("the model takes ", input.name,
                     " itself; use `loss: model`, or export it without that input");
    }
    const bool has_type = input.kind == InputKind::kInteger || role == TokenRole::kAttentionMask;
    const bool is_taken = is_label ? layout.HasLabels() : layout.Has(role);
    if (!has_type || is_taken || input.shape.size() != 1 || (is_label && input.entries != 0)) {
      return Invalid("it has nothing for the model's input ", input.name,
                     ", since it gives only [rows, length] tensors of tokens, labels, ",
                     "attention_mask, position_ids and token_type_ids; export the model without ",
                     "that input, or save a tensor for each input");
    }
    layout.roles.push_back(role);
  }
  if (layout.Has(TokenRole::kTokens)) return absl::OkStatus();
  return Invalid("the model has no input for the tokens; give it an integer one named input_ids");
}

absl::StatusOr<int64_t> LengthOf(const DataRequest& request, const Extent& of_model) {
  if (request.preprocessing != nullptr && request.preprocessing->sequence_length() > 0) {
    return request.preprocessing->sequence_length();
  }
  const v1::Data& data = request.spec->data();
  if (data.has_sequence_length()) return data.sequence_length();
  if (of_model.fixed()) return of_model.least;
  return Invalid("data.sequence_length is missing, and the model takes several lengths; set it");
}

// `wanted` is for the first role that has no field yet.
absl::Status AddField(absl::StatusOr<FieldNeed> wanted, TokenLayout& layout) {
  const TokenRole role = layout.roles[layout.fields.size()];
  absl::Status status = wanted.status();
  if (wanted.ok() && role == TokenRole::kPositions) {
    status = At("its last position is too large",
                wanted->rule.Check(static_cast<double>(layout.length - 1)));
  }
  if (!status.ok()) {
    return Invalid("a row has ", layout.length, " tokens (data.sequence_length), but ",
                   status.message());
  }
  layout.fields.push_back(wanted->field);
  if ((role == TokenRole::kTokens || wanted->classes != 0) &&
      wanted->rule.most < layout.rule.most) {
    layout.rule = std::move(wanted->rule);
    layout.rule.ignorable = false;
  }
  return absl::OkStatus();
}

size_t IndexOf(TokenRole role, const TokenLayout& layout) {
  return std::ranges::find(layout.roles, role) - layout.roles.begin();
}

// For a model that takes the labels itself.
absl::Status FitLabels(const ModelNeeds& needs, TokenLayout& layout) {
  LabelTrial trial{.tokens = IndexOf(TokenRole::kTokens, layout),
                   .labels = IndexOf(TokenRole::kNextTokens, layout)};
  trial.vocabulary = needs.inputs[trial.tokens].entries;
  for (const TokenRole role : layout.roles) {
    auto& row = trial.inputs.emplace_back(layout.length, role == TokenRole::kAttentionMask ? 1 : 0);
    if (role == TokenRole::kPositions) std::iota(row.begin(), row.end(), 0);
  }
  if (layout.length < 2)
    return Invalid("rows of 1 token hide which label is whose; raise data.sequence_length");
  MUSTER_ASSIGN_OR_RETURN(const LabelUse use, needs.find_label_use(trial));
  if (use.shifts) layout.roles[trial.labels] = TokenRole::kOwnTokens;
  layout.ignored_label = use.ignored;
  return absl::OkStatus();
}

}  // namespace

bool TokenLayout::Has(TokenRole role) const { return std::ranges::count(roles, role) > 0; }

absl::StatusOr<TokenLayout> LayOutTokens(const DataRequest& request) {
  const ModelNeeds& needs = *request.needs;
  TokenLayout layout;
  MUSTER_RETURN_IF_ERROR(AssignRoles(request, layout));
  const InputNeed& tokens = needs.inputs[IndexOf(TokenRole::kTokens, layout)];
  MUSTER_ASSIGN_OR_RETURN(layout.length, LengthOf(request, tokens.shape[0]));
  if (layout.length < 1)
    return Invalid("rows of 0 tokens hold no label; raise data.sequence_length");
  ModelFit fit(/*is_table=*/false);
  for (const InputNeed& input : needs.inputs) {
    MUSTER_RETURN_IF_ERROR(AddField(fit.Input(input, {layout.length}), layout));
  }
  if (layout.HasLabels()) {
    MUSTER_RETURN_IF_ERROR(FitLabels(needs, layout));
  } else if (request.spec->loss() == v1::MODEL) {
    layout.ignored_label.reset();
  }
  if (request.labelled) {
    layout.roles.push_back(TokenRole::kNextTokens);
    MUSTER_RETURN_IF_ERROR(
        AddField(fit.NextTokens(*request.spec, needs.output, layout.length), layout));
  }
  return layout;
}

}  // namespace muster
