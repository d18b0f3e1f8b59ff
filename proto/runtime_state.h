// What the loader or the audit module tells the hooks in an image, at Manifest::runtime_state.
#pragma once

#include <cstdint>

#include "proto/launch.h"

namespace omos::launch {

// A process's own copy of the job (proto/job.h), since programs write over their environment.
struct JobCopy {
  const char* audit_entry;     // LD_AUDIT=...
  const char* settings_entry;  // OMOS_JOB=...
  const char* module;          // the audit module's file
  const char* loader;
  bool changes_behaviour;
};

struct RuntimeState {
  const JobCopy* job;    // null outside a job
  uint64_t is_executed;  // by the kernel, so that /proc/self/exe needs no hook
  // By these the image asks the daemon about plugins.
  const char* socket;
  const Request* request;  // as it was last sent
  uint64_t request_size;
};

}  // namespace omos::launch
