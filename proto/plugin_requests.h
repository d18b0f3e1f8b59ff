// What a running image asks the daemon about plugins, on the launch socket. Each request repeats
// the one that launched the process, with another verb, and goes on with a PluginRequest. The
// connection lasts for that request alone, and no descriptor is passed. Freestanding.
#pragma once

#include "proto/plugin_plan.h"

namespace omos::launch {

constexpr uint32_t max_plugin_request_size = 128 << 10;
constexpr uint32_t key_digits = 32;

struct PluginRequest {
  // For find_plugins and report_plugins, the name of the image's records::PluginHost. For
  // view_plugin, the start of its Program::graph_digest.
  char key[key_digits];
  uint64_t file;  // the file_id of the library that is being opened
};

// find_plugins is answered by a Reply, this, and then:
//   uint64_t[known_count]  for each set of the image, the files with which its openings start
//   for each set of the file: a uint64_t count, and so many RegionPaths; the first is the plan
struct FoundSets {
  uint32_t known_count;
  uint32_t set_count;
};

// Followed by a path and a NUL, padded to 8 bytes.
struct RegionPath {
  uint64_t file;  // the file_id that it must have
  uint64_t record_size;
};

// report_plugins says that an opening was left to ld.so, and gets no answer. It goes on with this,
// the ScopeMembers of both lists, and NUL-terminated strings: the working folder, and the path of
// each member that is not in the image.
struct OpeningReport {
  uint32_t list_sizes[2];
  uint32_t is_lazy;
  uint32_t keeps_slots;  // the process has undone its direct calls
};

// view_plugin goes on with the plugin's absolute path and a NUL. The answer is a refusal, or a
// Reply and the view's path with a NUL. That path is empty if no operator changes the plugin after
// all.

}  // namespace omos::launch
