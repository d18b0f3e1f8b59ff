// Why a launch got no image. The names appear in omosctl's output; numbers travel on the socket.
#pragma once

#include <cstdint>

// clang-format off
#define OMOS_REASONS(X)                                                              \
  X(first_launch,     "first-launch",     "the image is being built")                \
  X(stale,            "stale",            "an input changed; a new image is being built") \
  X(no_daemon,        "no-daemon",        "the daemon is absent or does not answer") \
  X(other_root,       "other-root",       "the daemon sees other files")             \
  X(loader_variable,  "loader-variable",  "a variable asks for ld.so's own work")    \
  X(privileged,       "privileged",       "the program gains privileges")            \
  X(not_dynamic,      "not-dynamic",      "not a dynamically linked x86-64 glibc program") \
  X(sanitizer,        "sanitizer",        "sanitizers need their own address layout") \
  X(needs_identity,   "needs-identity",   "the program needs the audit module, which cannot be read") \
  X(no_ptrace,        "no-ptrace",        "ptrace is denied")                        \
  X(load_failed,      "load-failed",      "ld.so reports an error or a warning")     \
  X(unexplained,      "unexplained",      "ld.so did something that OMOS cannot repeat") \
  X(unsupported,      "unsupported",      "the input uses a feature that OMOS lacks") \
  X(address_in_use,   "address-in-use",   "the image cannot be mapped in this process") \
  X(build_failed,     "build-failed",     "the build crashed or met a limit")        \
  X(cache_unusable,   "cache-unusable",   "the cache cannot be read or written")     \
  X(busy,             "busy",             "the daemon is at one of its limits")      \
  X(rarely_run,       "rarely-run",       "the program has not run often enough to get an image") \
  X(over_budget,      "over-budget",      "disk-budget cannot hold all the images that are in use") \
  X(hidden_writes,    "hidden-writes",    "large inputs would have to be read at each launch") \
  X(no_folder,        "no-folder",        "the daemon cannot reach the working folder") \
  X(tight_limit,      "tight-limit",      "a ulimit leaves too little room for the image") \
  X(traced,           "traced",           "a debugger has loaded the program's own file") \
  X(excepted,         "excepted",         "the program matches a pattern of --except")
// clang-format on

namespace omos {

enum class Reason : uint32_t {
#define OMOS_REASON_ENUMERATOR(id, name, meaning) id,
  OMOS_REASONS(OMOS_REASON_ENUMERATOR)
#undef OMOS_REASON_ENUMERATOR
};

}  // namespace omos
