// A blocking client of the daemon's control socket. Failures throw Error, with a status to exit
// with.
//
// Replies are JSON objects. Sizes are in bytes and times in seconds since the epoch. Several hold a
//   SUMMARY = {id, file, state: "image"|"refused", pinned, bytes, regions, inputs, hits, built_at,
//              used_at, build_seconds, rebuilt_for, stack_limit, variables: [text], working_folder
//              ("" unless the image depends on it)}, and for a refusal {reason, message}.
// One file has an image for each set of keyed variables, stack limit and working folder.
#pragma once

#include <json/value.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"
#include "proto/folders.h"
#include "proto/launch_settings.h"

namespace omos {

// Runs omosd, found beside this program or else on PATH, and returns once a daemon listens. Like
// the daemon, it takes the socket and the cache folder from the environment.
void start_daemon();

class ControlClient {
 public:
  using Progress = std::function<void(std::string_view stage)>;

  // The daemon reports progress on long commands every few seconds, so silence means that it hangs.
  static constexpr std::chrono::milliseconds usual_patience{60'000};

  // Nothing if no daemon listens. Throws if the socket is another user's.
  static std::optional<ControlClient> connect(const std::string& socket = launch_socket_path(),
                                              std::chrono::milliseconds patience = usual_patience);
  // Also replaces a daemon of another version. One that is running already must answer within
  // `patience`.
  static ControlClient connect_or_start(std::chrono::milliseconds patience = usual_patience);

  // {pid, version, protocol, socket, cache, cache_problem ("" if none), log, uptime_seconds,
  // images,
  //  connections, builds_running, builds_queued, huge_pages: "file"|"memory"|"none"|"untried"}
  Json::Value status();
  // {hits, misses, builds, failed_builds, discarded_builds, evictions, fallbacks,
  //  fallbacks_by_reason: {NAME: count}, images, refusals, disk_bytes, disk_budget, memory_bytes,
  //  memory_budget}. The counts start at 0 with each daemon.
  Json::Value stats();
  // {images: [SUMMARY], conflicts: [{name, obstacle, wanted, given}]}. Images come most recently
  // used first, refusals included. A conflict is a module that could not have the address it
  // wanted.
  Json::Value list();
  // The build's report, with SUMMARY's fields, `warnings`, `input_paths: [text]`, `huge_page_bytes`
  // and `region_files: [{path, bytes, huge}]` added under "cache". Builds the image if need be.
  Json::Value show(const LaunchSettings& launch, const Progress& progress = {});
  // {file, last_launch: null | {outcome: "hit"|"miss"|"fallback"|"refused", at, reason, message,
  //  changed_input}, state: "fresh"|"stale"|"building"|"refused"|"absent", reason, message,
  //  changed_input, rebuilt_for (the change that the image was last rebuilt for), variants}.
  //  `state` is what a launch with these settings would find now. Texts that do not apply are "".
  Json::Value explain(const LaunchSettings& launch);
  // Waits. {file, state: "image"|"refused", cached (no build was needed), warnings: [text], image:
  // SUMMARY}; a refusal does not throw, and adds {reason, message, status, falls_back}.
  Json::Value build(const LaunchSettings& launch, const Progress& progress = {});

  // `files` are absolute paths, or ids from list(). {evicted, freed_bytes, unknown: [file]}
  Json::Value evict(const std::vector<std::string>& files);
  Json::Value evict_all();  // but those of pinned files
  // Pinned files' images are exempt from the disk budget. {pinned: [file]}, all of them.
  Json::Value pin(const std::vector<std::string>& files);
  Json::Value unpin(const std::vector<std::string>& files);
  // Drops stale images and unused files. {evicted, freed_bytes, disk_bytes}
  Json::Value collect_garbage();
  // Hashes every region, and drops the images that use a damaged one.
  // {images, regions, damaged: [{path, problem}], evicted}
  Json::Value verify();
  // Forgets the address window and every image. {evicted}
  Json::Value rerandomize();
  // describe_config() as the running daemon has it.
  Json::Value config();
  // Returns once the daemon has exited. {pid}
  Json::Value stop();

 private:
  explicit ControlClient(Fd socket) : socket_(std::move(socket)) {}
  Json::Value call(int command, const LaunchSettings& launch = {},
                   const std::vector<std::string>& files = {}, const Progress& progress = {});

  Fd socket_;
};

}  // namespace omos
