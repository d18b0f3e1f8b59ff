// How a job passes from process to process: by two variables, which each child inherits.
//
//   LD_AUDIT=PREFIX/lib/omos/$PLATFORM/libomos-audit.so
//   OMOS_JOB=1,MODE,NAME=VALUE,NAME=VALUE...
//
// The kernel executes the real program, and its ld.so loads the audit module before any library.
// ld.so expands $PLATFORM, so that a 32-bit program finds a module that it can load.
//
// A shell keeps both variables across an upgrade of OMOS, so the path and the format must last.
// Settings that start with another number are no job, and unknown names are skipped.
#pragma once

#include "proto/bare_text.h"

namespace omos::job {

constexpr char audit_variable[] = "LD_AUDIT";
constexpr char settings_variable[] = "OMOS_JOB";
// Whether an entry of LD_AUDIT is the module, of any installation.
constexpr char module_suffix[] = "/omos/$PLATFORM/libomos-audit.so";
constexpr bool is_own_module(std::string_view entry) {
  return entry.ends_with(module_suffix) && entry.find(':') == std::string_view::npos;
}

inline bool is_own_audit_entry(const char* entry) {
  return *entry == 'L' && is_own_module(bare::value_in(entry, audit_variable));
}

// The settings start with one of these.
constexpr char mode_faster[] = "1,faster,";
constexpr char mode_changed[] = "1,changed,";  // no program may run without its blueprint
constexpr char mode_profile[] = "1,profile,";  // no images: each program is added to a log

// The settings' names. In a value, %XX stands for any byte.
constexpr char address[] = "at=";        // the daemon's socket, or the log
constexpr char blueprint[] = "with=";    // the text of one for every program, which is its $1
constexpr char exception[] = "except=";  // a pattern; there may be several
constexpr char filters[] = "filters=";   // the number of seccomp filters that the job began with
// If there is one, a process with these surroundings may start the daemon; see surroundings().
constexpr char origin[] = "origin=";
// The process that adopts the job's orphans. Any other subreaper might wait for the daemon.
constexpr char reaper[] = "reaper=";
constexpr char traced[] = "traced=";        // present if the job began under a tracer
constexpr char daemon_variable[] = "set=";  // NAME=VALUE for that daemon; there may be several

// Removes the next setting of that name from `settings`, with all before it, and returns its value
// as it is spelled. Empty if there is none.
constexpr std::string_view take_setting(std::string_view& settings, std::string_view name) {
  while (!settings.empty())
    if (const std::string_view item = bare::take_piece(settings, ','); item.starts_with(name))
      return bare::from(item, name.size());
  return {};
}
constexpr std::string_view setting(std::string_view settings, std::string_view name) {
  return take_setting(settings, name);
}

// A wrapper's program that the kernel must execute gets two more variables, at the very end of its
// environment: LD_AUDIT, and OMOS_LAUNCH=KIND/PROGRAM/FILE. The module takes both out again.
// FILE is the wrapper's absolute path without its first slash, and PROGRAM the choice among a
// multiplex's, or empty.
constexpr char launch_prefix[] = "OMOS_LAUNCH=";
constexpr char launch_faster = 'f';
constexpr char launch_changed = 'c';

// After a call of one of these, ld.so may no longer find the audit module, and would complain.
constexpr char functions_that_hide_files[] = "chroot pivot_root setns unshare setgroups initgroups";

}  // namespace omos::job
