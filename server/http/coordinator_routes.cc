#include "server/http/coordinator_routes.h"

#include <google/protobuf/util/json_util.h>

#include "common/base/status.h"
#include "server/http/coordinator_metrics.h"
#include "server/http/page_files.h"
#include "server/http/views.h"

namespace muster {
namespace {

std::string ContentType(const std::string& name) {
  const std::map<std::string, std::string> types = {{".html", "text/html"},
                                                    {".css", "text/css"},
                                                    {".js", "text/javascript"},
                                                    {".svg", "image/svg+xml"}};
  return types.at(name.substr(name.rfind('.'))) + "; charset=utf-8";
}

absl::StatusOr<Page> JsonPage(const google::protobuf::Message& message) {
  Page page{.content_type = "application/json"};
  MUSTER_RETURN_IF_ERROR(
      google::protobuf::util::MessageToJsonString(message, &page.body,
                                                  {.always_print_fields_with_no_presence = true,
                                                   .preserve_proto_field_names = true,
                                                   .unquote_int64_if_possible = true}));
  return page;
}

absl::StatusOr<Page> JobJson(Coordinator& coordinator, const Query& query) {
  const std::string name = query.contains("name") ? query.at("name") : "";
  MUSTER_ASSIGN_OR_RETURN(
      dashboard::v1::JobPage page,
      coordinator.With([&](const Cluster& cluster) { return JobPageOf(cluster, name); }));
  *page.mutable_history() = coordinator.histories().Of(page.job().job());
  return JsonPage(page);
}

}  // namespace

Routes CoordinatorRoutes(Coordinator* coordinator) {
  Routes routes;
  routes["/metrics"] = [coordinator](const Query& /*query*/) {
    return CoordinatorMetrics(coordinator->With(OverviewOf));
  };
  routes["/api/overview"] = [coordinator](const Query& /*query*/) {
    return JsonPage(coordinator->With(OverviewOf));
  };
  routes["/api/job"] = [coordinator](const Query& query) { return JobJson(*coordinator, query); };
  for (const auto& [name, content] : PageFiles()) {
    routes[name == "index.html" ? "/" : "/" + name] =
        [page = Page{ContentType(name), std::string(content)}](const Query& /*query*/) {
          return page;
        };
  }
  return routes;
}

}  // namespace muster
