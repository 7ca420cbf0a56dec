#include "common/security/method_access.h"

#include <array>
#include <utility>

namespace muster {
namespace {

// A path that ends in a slash stands for all methods of its service.
constexpr auto kRules = std::to_array<std::pair<std::string_view, Access>>({
    {"/grpc.health.v1.Health/", Access::kOpen},
    {"/grpc.reflection.v1.ServerReflection/", Access::kAnyToken},
    {"/grpc.reflection.v1alpha.ServerReflection/", Access::kAnyToken},
    {"/muster.protocol.v1.OrderService/", Access::kWork},
    {"/muster.protocol.v1.RelayService/", Access::kWork},
    {"/muster.protocol.v1.WorkerService/", Access::kWork},
    {"/muster.v1.JobService/CancelJob", Access::kOperate},
    {"/muster.v1.JobService/CheckpointJob", Access::kOperate},
    {"/muster.v1.JobService/CooldownJob", Access::kOperate},
    {"/muster.v1.JobService/CreateJob", Access::kOperate},
    {"/muster.v1.JobService/DeleteJob", Access::kOperate},
    {"/muster.v1.JobService/DrainWorker", Access::kOperate},
    {"/muster.v1.JobService/GetJob", Access::kRead},
    {"/muster.v1.JobService/GetJobLog", Access::kRead},
    {"/muster.v1.JobService/ListJobs", Access::kRead},
    {"/muster.v1.JobService/ListWorkers", Access::kRead},
    {"/muster.v1.JobService/PauseJob", Access::kOperate},
    {"/muster.v1.JobService/ReadJobFile", Access::kRead},
    {"/muster.v1.JobService/ResumeJob", Access::kOperate},
    {"/muster.v1.JobService/UpdateJob", Access::kOperate},
    {"/muster.v1.JobService/WatchJob", Access::kRead},
    {"/muster.v1.ParameterService/GetParameters", Access::kRead},
    {"/muster.v1.ParameterService/ListParameters", Access::kRead},
});

}  // namespace

std::optional<Access> AccessOfMethod(std::string_view path) {
  for (const auto& [rule, access] : kRules) {
    if (rule.ends_with('/') ? path.starts_with(rule) : path == rule) return access;
  }
  return std::nullopt;
}

}  // namespace muster
