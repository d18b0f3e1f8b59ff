// Keeps a job's variables right across one `exec`. It allocates nothing and writes only to the
// stack: it may run after vfork, or in a signal handler.
//
// Only two kinds of process call it. In a job that changes behaviour, it puts the variables back
// after `env -i`, and reports a program that will not load the audit module. In a program that can
// hide files from itself, as by chroot, it takes them out once the module cannot be opened.
#pragma once

#include "proto/runtime_state.h"

namespace omos::bare {

struct ExecCall {
  long folder;
  const char* path;
  const char* const* arguments;
  const char* const* environment;
  int flags;
};

// Returns if the call is to be made as it is.
void exec_in_job(const launch::JobCopy& job, const ExecCall& call);

// Reports a call that will start a program without the job's blueprints.
void report_if_unreached(const char* loader, const ExecCall& call, bool has_module);
// On standard error: "omos: PROGRAM runs without WHAT".
void report_unreached(const char* program, const char* what);

}  // namespace omos::bare
