// The launch protocol: fixed-layout messages between loader and daemon, on a SOCK_SEQPACKET socket.
//
// The loader sends `launch`. Without a valid image the daemon starts a build and answers `miss` at
// once, unless the request says `wait`. After a miss the loader either sends `fell_back`, which
// gets no answer, and runs the original; or sends `launch` again with `wait`. The daemon hangs up
// after an image, unless its manifest is a `program_list` or `assumes_unset`.
//
// The client, not the daemon, checks an image's inputs (proto/input_list.h), since only it has its
// own groups, working folder, mounts and sandbox. At a difference it asks again with `recheck`.
#pragma once

#include <cstdint>
#include <string_view>

#include "proto/reasons.h"

namespace omos::launch {

// Every message of every version starts with these two words.
constexpr uint32_t magic = 0x534f4d4f;  // "OMOS"
constexpr uint32_t version = 4;

constexpr uint32_t max_request_size = 32768;
constexpr uint32_t max_reply_size = 131072;

// The variables that are part of an image's key, between spaces.
constexpr char keyed_names[] =
    "LD_LIBRARY_PATH LD_PRELOAD LD_BIND_NOW GLIBC_TUNABLES OMOS_PATH MALLOC_CHECK_ MALLOC_TOP_PAD_ "
    "MALLOC_PERTURB_ MALLOC_MMAP_THRESHOLD_ MALLOC_TRIM_THRESHOLD_ MALLOC_MMAP_MAX_ "
    "MALLOC_ARENA_MAX MALLOC_ARENA_TEST";

// Whether ld.so or malloc may act on this NAME=VALUE when a program starts. The daemon serves many
// programs, so it must not run under the settings of the one that started it.
constexpr bool affects_startup(std::string_view variable) {
  return variable.starts_with("LD_") || variable.starts_with("MALLOC_") ||
         variable.starts_with("GLIBC_TUNABLES=") || variable.starts_with("OMOS_JOB=");
}

// Whether a daemon keeps this NAME=VALUE of its starter's. Builds run compilers, whose output must
// not depend on who that happened to be.
constexpr bool is_for_daemon(std::string_view variable) {
  const auto is = [&](std::string_view start) { return variable.starts_with(start); };
  if (is("OMOS_"))
    return !is("OMOS_STRICT=") && !is("OMOS_DISABLE=") && !is("OMOS_PATH=") && !is("OMOS_JOB=");
  return is("XDG_") || is("HOME=") || is("PATH=") || is("USER=") || is("LOGNAME=") ||
         is("LISTEN_") || is("ASAN_OPTIONS=") || is("LSAN_OPTIONS=") || is("UBSAN_OPTIONS=");
}

// The last three come from a running image; see proto/plugin_requests.h.
enum class Verb : uint32_t { launch, fell_back, find_plugins, report_plugins, view_plugin };

enum RequestFlag : uint32_t {
  wait = 1,     // answer when the build has ended
  in_job = 2,   // a job's program, which gets an image only once it runs again
  recheck = 4,  // an input differs from the last answer's list: the daemon is to look for itself
  counted = 8,  // it has had an image already: before executing the program, or falling back
  changes_behaviour = 16,  // under --follow --with, from which the setting `except` exempts nothing
  slides_itself =
      32,           // no slid copy, whose later addresses a sandboxed process could go on reading
  executed = 64,    // the kernel has executed the program; see needs_kernel_exec
  is_loader = 128,  // it takes notices, and a linked file
};

// The folder /. It is another in another mount namespace, and after chroot.
struct RootIdentity {
  uint64_t mount = 0;   // 0 before Linux 5.8
  uint64_t device = 0;  // each btrfs subvolume has its own, and the same inode at its top
  uint64_t inode = 0;

  bool operator==(const RootIdentity&) const = default;
};

// Followed by NUL-terminated strings: the file as an absolute path, the working folder (empty if it
// has none), then the keyed variables as NAME=VALUE, in the environment's order, and then those of
// proto/pseudo_variables.h.
// If an image assumes that a variable is unset and it is not, the loader asks again with
// OMOS_SET=NAME added after all earlier variables.
struct Request {
  uint32_t magic;
  uint32_t version;
  Verb verb;
  uint32_t flags;
  Reason reason;  // for fell_back
  uint32_t variable_count;
  RootIdentity root;
  uint64_t stack_limit;
};

enum class Outcome : uint32_t {
  image,          // a Manifest follows; the regions, then the input list, come as SCM_RIGHTS
  miss,           // no image yet
  refused,        // there will be none
  other_version,  // the daemon is leaving, so that the loader can start its own
  // Only for `is_loader`:
  linked_file,  // its path follows. The daemon leaves it as it is until the connection closes
  notice,       // text for standard error follows, and the answer is still to come
};

constexpr uint32_t only_for_terminal = 1;  // as the status of a notice

// After `miss` and `refused` come three NUL-terminated strings: a message, and the executable and
// argv[0] to fall back to. The last two are empty where the daemon knows of no harmless fallback.
struct Reply {
  uint32_t magic;
  uint32_t version;
  Outcome outcome;
  Reason reason;
  uint32_t status;  // to exit with, where the loader may not fall back
  uint32_t region_count;
};

}  // namespace omos::launch
