#include "common/spec/optimizer_spec.h"

#include <string>

namespace muster {
namespace {

// A cooldown's start and length are added, which must not overflow.
constexpr int64_t kMaxCooldownStep = 1'000'000'000'000'000;

void ResolveSgd(v1::Optimizer::Sgd& sgd, FieldChecks& checks) {
  if (!sgd.has_momentum()) sgd.set_momentum(0);
  if (!sgd.has_weight_decay()) sgd.set_weight_decay(0);
  checks.BelowOne("optimizer.sgd.momentum", sgd.momentum());
  checks.Coefficient("optimizer.sgd.weight_decay", sgd.weight_decay());
  checks.Require(!sgd.nesterov() || sgd.momentum() > 0, "optimizer.sgd.nesterov",
                 "needs a momentum above 0, such as `momentum: 0.9`");
}

template <typename Adam>
void ResolveAdam(const std::string& field, double default_decay, Adam& adam, FieldChecks& checks) {
  if (!adam.has_beta1()) adam.set_beta1(0.9);
  if (!adam.has_beta2()) adam.set_beta2(0.999);
  if (!adam.has_epsilon()) adam.set_epsilon(1e-8);
  if (!adam.has_weight_decay()) adam.set_weight_decay(default_decay);
  checks.BelowOne(field + ".beta1", adam.beta1());
  checks.BelowOne(field + ".beta2", adam.beta2());
  checks.Require(adam.epsilon() > 0, field + ".epsilon", adam.epsilon(), " must be above 0");
  checks.Coefficient(field + ".epsilon", adam.epsilon());
  checks.Coefficient(field + ".weight_decay", adam.weight_decay());
}

void ResolveAdamW(const std::string& field, v1::Optimizer::AdamW& adamw, FieldChecks& checks) {
  ResolveAdam(field, adamw.legacy() ? 0 : 0.01, adamw, checks);
  // The legacy form takes this share off every weight at every step.
  if (adamw.legacy()) checks.BelowOne(field + ".weight_decay", adamw.weight_decay());
}

void ResolveMuon(v1::Optimizer::Muon& muon, FieldChecks& checks) {
  if (!muon.has_momentum()) muon.set_momentum(0.95);
  if (!muon.has_nesterov()) muon.set_nesterov(true);
  if (!muon.has_weight_decay()) muon.set_weight_decay(0.1);
  checks.BelowOne("optimizer.muon.momentum", muon.momentum());
  checks.Coefficient("optimizer.muon.weight_decay", muon.weight_decay());
  checks.Require(!muon.adamw().legacy(), "optimizer.muon.adamw.legacy",
                 "is only for reproducing runs of `optimizer.adamw`; remove it");
  ResolveAdamW("optimizer.muon.adamw", *muon.mutable_adamw(), checks);
}

void ResolveLion(v1::Optimizer::Lion& lion, FieldChecks& checks) {
  if (!lion.has_beta1()) lion.set_beta1(0.9);
  if (!lion.has_beta2()) lion.set_beta2(0.99);
  if (!lion.has_weight_decay()) lion.set_weight_decay(0);
  checks.BelowOne("optimizer.lion.beta1", lion.beta1());
  checks.BelowOne("optimizer.lion.beta2", lion.beta2());
  checks.Coefficient("optimizer.lion.weight_decay", lion.weight_decay());
}

void ResolveDecay(const std::string& field, int64_t warmup, v1::Schedule::Decay& decay,
                  FieldChecks& checks) {
  if (!decay.has_final_factor()) decay.set_final_factor(0);
  checks.Coefficient(field + ".final_factor", decay.final_factor());
  checks.Require(!decay.has_total_steps() || decay.total_steps() > warmup, field + ".total_steps",
                 decay.total_steps(), " must be above the ", warmup,
                 " warmup_steps, which it includes");
}

void ResolveSchedule(v1::Schedule& schedule, FieldChecks& checks) {
  const std::string field = "optimizer.schedule.";
  if (schedule.has_warmup_fraction()) {
    checks.Require(!schedule.has_warmup_steps(), field + "warmup_fraction",
                   "cannot be used with warmup_steps; remove one of them");
    checks.BelowOne(field + "warmup_fraction", schedule.warmup_fraction());
  } else {
    if (!schedule.has_warmup_steps()) schedule.set_warmup_steps(0);
    checks.AtLeast(field + "warmup_steps", schedule.warmup_steps(), 0);
  }
  if (schedule.has_cooldown()) {
    checks.Between(field + "cooldown.steps", schedule.cooldown().steps(), 1, kMaxCooldownStep);
    checks.Between(field + "cooldown.start_step", schedule.cooldown().start_step(), 0,
                   kMaxCooldownStep);
  }
  if (schedule.has_linear()) {
    ResolveDecay(field + "linear", schedule.warmup_steps(), *schedule.mutable_linear(), checks);
  } else if (schedule.has_cosine()) {
    ResolveDecay(field + "cosine", schedule.warmup_steps(), *schedule.mutable_cosine(), checks);
  } else if (schedule.has_step()) {
    v1::Schedule::Step& step = *schedule.mutable_step();
    if (!step.has_factor()) step.set_factor(0.1);
    checks.AtLeast(field + "step.every_steps", step.every_steps(), 1);
    checks.Share(field + "step.factor", step.factor());
  } else if (schedule.has_wsd()) {
    checks.Require(schedule.wsd().has_decay_steps(), field + "wsd.decay_steps",
                   "is required; give the number of steps over which the rate falls at the end");
    checks.AtLeast(field + "wsd.decay_steps", schedule.wsd().decay_steps(), 1);
  } else {
    schedule.mutable_constant();
  }
}

void ResolveGroup(bool legacy, v1::ParameterGroup& group, FieldChecks& checks) {
  checks.Require(!group.match().empty(), "optimizer.groups.match",
                 R"(is required; give patterns such as ["*.bias"])");
  if (!group.has_learning_rate_factor()) group.set_learning_rate_factor(1);
  checks.Coefficient("optimizer.groups.learning_rate_factor", group.learning_rate_factor());
  checks.Coefficient("optimizer.groups.weight_decay", group.weight_decay());
  if (legacy) checks.BelowOne("optimizer.groups.weight_decay", group.weight_decay());
}

}  // namespace

void ResolveOptimizer(v1::Optimizer& optimizer, FieldChecks& checks) {
  if (!optimizer.has_learning_rate()) optimizer.set_learning_rate(0.001);
  checks.Coefficient("optimizer.learning_rate", optimizer.learning_rate());
  switch (optimizer.kind_case()) {
    case v1::Optimizer::kSgd:
      ResolveSgd(*optimizer.mutable_sgd(), checks);
      break;
    case v1::Optimizer::kAdam:
      ResolveAdam("optimizer.adam", 0, *optimizer.mutable_adam(), checks);
      break;
    case v1::Optimizer::kLion:
      ResolveLion(*optimizer.mutable_lion(), checks);
      break;
    case v1::Optimizer::kMuon:
      ResolveMuon(*optimizer.mutable_muon(), checks);
      break;
    case v1::Optimizer::kAdamw:
    case v1::Optimizer::KIND_NOT_SET:
      ResolveAdamW("optimizer.adamw", *optimizer.mutable_adamw(), checks);
      break;
  }
  checks.Require(!optimizer.has_clip_norm() || optimizer.clip_norm() > 0, "optimizer.clip_norm",
                 optimizer.clip_norm(), " must be above 0; for no clipping, remove it");
  if (optimizer.has_ema()) {
    if (!optimizer.ema().has_decay()) optimizer.mutable_ema()->set_decay(0.999);
    checks.BelowOne("optimizer.ema.decay", optimizer.ema().decay());
  }
  if (optimizer.has_schedule()) ResolveSchedule(*optimizer.mutable_schedule(), checks);
  for (v1::ParameterGroup& group : *optimizer.mutable_groups()) {
    ResolveGroup(optimizer.adamw().legacy(), group, checks);
  }
}

}  // namespace muster
