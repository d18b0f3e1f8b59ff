// Gathers what selects an image into the launch request.
#pragma once

#include "bootstrap-loader/process.h"
#include "proto/launch.h"

namespace omos::bare {

struct LaunchRequest {
  launch::Request* message = nullptr;  // null if no request could be written
  size_t size = 0;
  const char* file = nullptr;  // as it was sent

  // Why this process can have no image whatever the daemon says; null if it can.
  const char* obstacle = nullptr;
  Reason obstacle_reason = Reason::unsupported;
};

LaunchRequest make_request(const Process& process, const char* file);

// Adds OMOS_SET=NAME for each of the NUL-terminated `names` that is set. False if none is. A
// request that would grow too long gets an obstacle instead.
bool declare_set_variables(const Process& process, Text names, LaunchRequest& request);

// Whether ld.so's work depends on this NAME=VALUE, so that it is part of an image's key.
bool is_keyed(const char* variable);

// Adds one of proto/pseudo_variables.h.
void add_variable(Text name, Text value, LaunchRequest& request);

}  // namespace omos::bare
