// How a job under `omosctl run --children` passes from process to process.
//
// A hook on libc's execve turns `execve(PATH, ARGV)` into
//   omos --job SETTINGS --exec N FD PROGRAM ARGV...
// N is 0 if PATH is PROGRAM. If PATH is a script, then PROGRAM is its interpreter, ARGV is what the
// kernel would pass to that, and ARGV[N] is PATH. A wrapper gets its usual command, with --job.
// FD is open on PROGRAM: the parent may delete that file as soon as it sees the exec succeed.
//
// In an image, the loader stores the address of SETTINGS in the word at Manifest::runtime_state.
// A program that falls back gets the shim in LD_PRELOAD and SETTINGS in OMOS_JOB; the shim takes
// both out of the environment again. So no change of the environment ends a job.
#pragma once

#include "proto/bare_text.h"

namespace omos::job {

constexpr char variable_prefix[] = "OMOS_JOB=";
constexpr char preload_prefix[] = "LD_PRELOAD=";
constexpr char shim_path[] = "lib/omos/libomos-job.so";  // under the prefix
constexpr size_t max_settings_size = 16384;

// SETTINGS holds these fields, separated by newlines. The loader is last, so that it ends in NUL.
// `blueprint` is empty, or the text of one that is applied to every program, as its $1.
enum class Field { mode, address, blueprint, shim, loader };

// The modes, and what the address is in each.
constexpr char mode_default[] = "default";  // the daemon's socket
constexpr char mode_strict[] = "strict";    // likewise, as if OMOS_STRICT were set
constexpr char mode_changed[] = "changed";  // strict, and OMOS_DISABLE does not count
constexpr char mode_profile[] = "profile";  // a log: each PROGRAM is added, with a NUL

constexpr std::string_view field(std::string_view settings, Field wanted) {
  for (int index = 0; index < static_cast<int>(wanted); ++index) bare::take_piece(settings, '\n');
  return bare::take_piece(settings, '\n');
}

}  // namespace omos::job
