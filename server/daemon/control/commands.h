// The control commands. proto/control.proto describes their replies.
#pragma once

#include "proto/control.pb.h"
#include "server/daemon/daemon.h"

namespace omos::daemon {

// Fills in the reply to a request, or throws the Error that the client is to get.
using FillReply = std::function<void(control::ControlReply&)>;
// For a command that answers later. Calling it after the client has gone does nothing.
using Respond = std::function<void(const FillReply&)>;

// report_commands.cc
control::DaemonStatus report_status(Daemon& daemon);
control::DaemonStats report_stats(Daemon& daemon);
control::ImageList list_entries(Daemon& daemon);
control::BuildReport report_build(Daemon& daemon, const ImageQuery& query, const Answer& answer);
control::ImageDescription describe_image(Daemon& daemon, const Answer& answer);
void explain(Daemon& daemon, const LaunchSettings& launch, const Respond& respond);

// eviction.cc
// What `also` frees is counted too.
control::SpaceFreed evict_and_report(
    CacheManager& cache_manager, const std::set<std::string>& ids, const Action& also = [] {});
control::EvictionReport evict(CacheManager& cache_manager, const std::vector<std::string>& names);
control::EvictionReport evict_all(Daemon& daemon);
control::PinList set_pinned(Daemon& daemon, const std::vector<std::string>& names, bool pinned);

// garbage_collection.cc
void collect_garbage(Daemon& daemon, const Respond& respond);

// verification.cc
void verify(Daemon& daemon, const Respond& respond);

}  // namespace omos::daemon
