// The daemon of `omosctl run --private`. It has a socket of its own and the usual cache, and ends
// with this object or this process.
#pragma once

#include <string>

#include "base/files.h"
#include "client-lib/control/client.h"

namespace omos {

class PrivateDaemon {
 public:
  // Sets OMOS_SOCKET in this process.
  PrivateDaemon();
  PrivateDaemon(const PrivateDaemon&) = delete;
  PrivateDaemon& operator=(const PrivateDaemon&) = delete;
  ~PrivateDaemon();

  // Returns once it answers.
  void start(const std::string& program);
  // Call it when the job has ended. Waits for the builds that the job ordered, unless the job or
  // this wait is interrupted, and then sums up the job on standard error. Throws no Error.
  void finish(int wait_status);

 private:
  std::string socket() const { return path_from(folder_.path(), "socket"); }
  ControlClient connect();
  bool is_running();

  ScratchFolder folder_;
  pid_t pid_ = 0;
};

}  // namespace omos
