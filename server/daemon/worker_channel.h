// A worker process and the socket to it. It leads a session and a process group, which holds all
// that it starts.
#pragma once

#include <optional>

#include "proto/frames.h"
#include "proto/records.pb.h"
#include "server/daemon/event_loop.h"

namespace omos::daemon {

class WorkerChannel {
 public:
  using OnEvent = std::function<void(const records::WorkerEvent&)>;
  // Starts `omosd OPTION`. `task` is sent without waiting, so it must fit the socket's buffer.
  // `on_end` tells that the worker has closed its end. Neither function may destroy the channel.
  WorkerChannel(
      EventLoop& loop, const char* option, std::string_view task, OnEvent on_event,
      Action on_end = [] {});

  pid_t pid() const { return pid_; }
  bool send(std::string_view message) const;
  void kill();
  // Its wait status, once it has ended. What it started is then killed.
  std::optional<int> reap();

 private:
  void read_events();

  OnEvent on_event_;
  Action on_end_;
  std::optional<Watch> socket_;
  FrameReader reader_;
  pid_t pid_ = 0;
};

}  // namespace omos::daemon
