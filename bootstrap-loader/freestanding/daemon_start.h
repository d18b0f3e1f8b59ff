// Starts the daemon, for the loader, libomos and omosctl. It needs no libc, and is safe in a
// process that has threads.
#pragma once

namespace omos::bare {

// Runs `program`, an omosd, and waits for it: it exits with 0 once a daemon listens, be that its
// own child or one that was faster. Its messages go to the descriptor `output`, or nowhere if that
// is -1. It gets a session of its own, and none of the caller's other descriptors, signal settings
// or variables for ld.so.
//
// Returns the wait status, or -errno if the program could not be run. The status is 0 where it is
// lost because the caller ignores SIGCHLD.
long start_daemon(const char* program, const char* const* environment, long output = -1);

// Closes all descriptors from `first` on.
void close_from(long first);

}  // namespace omos::bare
