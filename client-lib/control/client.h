// A blocking client of the daemon's control socket. proto/control.proto describes the replies. A
// failure in the daemon is thrown here as the same Error.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/fd.h"
#include "proto/control.pb.h"
#include "proto/folders.h"
#include "proto/launch_settings.h"

namespace omos {

// The daemon went away instead of answering.
class DaemonLeft : public Error {
 public:
  explicit DaemonLeft(const char* message) : Error(Status::failed, message) {}
};

// It speaks another version of the protocol, and makes way for the client's own omosd.
class DaemonOfOtherVersion : public DaemonLeft {
 public:
  DaemonOfOtherVersion()
      : DaemonLeft("the daemon was of another version, and has left; try again") {}
};

// Which image a build waits for.
enum class Tier { full, any };

class ControlClient {
 public:
  using OnStage = std::function<void(std::string_view stage)>;

  // The daemon reports progress on long commands every few seconds, so silence means that it hangs.
  static constexpr std::chrono::milliseconds usual_timeout{60'000};

  explicit ControlClient(Fd socket) : socket_(std::move(socket)) {}
  // Nothing if no daemon listens. Throws if the socket is another user's.
  static std::optional<ControlClient> connect(const std::string& socket = launch_socket_path(),
                                              std::chrono::milliseconds timeout = usual_timeout);
  // Also replaces a daemon of another version. One that is running already must answer within
  // `timeout`.
  static ControlClient connect_or_start(std::chrono::milliseconds timeout = usual_timeout);

  control::DaemonStatus status();
  control::DaemonStats stats();
  control::DaemonStats zero_stats();
  // Has the daemon hurry the builds that were ordered, and order no more in the background.
  control::DaemonStatus finish_builds();
  control::ImageList list();
  control::ConfigDescription config();
  control::LaunchExplanation explain(const LaunchSettings& launch);
  // These two wait for the image to be built, if need be. If it is refused, only `show` throws.
  control::ImageDescription show(const LaunchSettings& launch, const OnStage& on_stage = {});
  control::BuildReport build(const LaunchSettings& launch, const OnStage& on_stage = {},
                             Tier tier = Tier::full);

  // `files` are absolute paths, or ids from list().
  control::EvictionReport evict(const std::vector<std::string>& files);
  control::EvictionReport evict_all();  // except the images of pinned files
  // Pinned files' images are exempt from the disk budget.
  control::PinList pin(const std::vector<std::string>& files);
  control::PinList unpin(const std::vector<std::string>& files);
  // Drops stale images and unused files.
  control::SpaceFreed collect_garbage();
  // Hashes every region, and drops the images that use a damaged one.
  control::VerifyReport verify();
  // Forgets the address window and every image.
  control::RerandomizeReport rerandomize();
  // Stops a daemon of any version. Returns its process id, once it has exited.
  pid_t stop();

 private:
  // The reply is of the `expected` kind.
  control::ControlReply call(const control::ControlRequest& request,
                             control::ControlReply::KindCase expected,
                             const OnStage& on_stage = {});

  Fd socket_;
};

}  // namespace omos
