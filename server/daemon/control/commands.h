// The control commands. client-lib/control/client.h lists the fields of their replies.
#pragma once

#include "base/json.h"
#include "server/daemon/daemon.h"

namespace omos::daemon {

// For a command that answers later. Calling it after the client has gone does nothing.
using Respond = std::function<void(const std::function<Json::Value()>& reply)>;

// Reports
Json::Value report_status(Daemon& daemon);
Json::Value report_stats(Daemon& daemon);
Json::Value list_entries(Daemon& daemon);
Json::Value report_build(Daemon& daemon, const ImageQuery& query, const Answer& answer);
Json::Value report_image(Daemon& daemon, const Answer& answer);
void explain(Daemon& daemon, const LaunchSettings& launch, const Respond& respond);

// Care
Json::Value evict(CacheManager& cache_manager, const std::vector<std::string>& names);
Json::Value evict_all(Daemon& daemon);
Json::Value set_pinned(Daemon& daemon, const std::vector<std::string>& names, bool pinned);
void collect_garbage(Daemon& daemon, const Respond& respond);
void verify(Daemon& daemon, const Respond& respond);

}  // namespace omos::daemon
