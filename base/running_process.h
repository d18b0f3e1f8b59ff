// Programs that run side by side, without threads. Each keeps its output, as with run_process.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "base/process.h"

namespace omos {

class RunningProcess {
 public:
  RunningProcess(const std::vector<std::string>& command, SpawnOptions options);
  RunningProcess(const RunningProcess&) = delete;
  RunningProcess& operator=(const RunningProcess&) = delete;
  ~RunningProcess();  // waits for it

  const Finished& finish();  // waits, the first time
  void kill() const;         // with its children, such as a compiler's back end
  // The index of one that has ended; nothing if none does within `patience`. Where the kernel
  // cannot watch a process, that one is named at once, and finish() then waits for it.
  static std::optional<size_t> await_any(const std::vector<const RunningProcess*>& processes,
                                         std::chrono::milliseconds patience);

 private:
  CapturedOutput output_;
  pid_t child_ = 0;
  std::optional<Finished> finished_;
};

}  // namespace omos
