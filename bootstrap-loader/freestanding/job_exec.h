// Hands an `exec` on to the loader, as proto/job.h describes. Shared by the hooks in images, the
// shim and omosctl. It allocates nothing and writes only to the stack: it may run after vfork.
#pragma once

namespace omos::bare {

// Both return if the original call should be made instead: where the target can have no image, and
// where that call would fail, so that its errno is the kernel's own.
void exec_in_job(const char* settings, const char* path, const char* const* arguments,
                 const char* const* environment);
void exec_in_job_at(const char* settings, int folder, const char* path,
                    const char* const* arguments, const char* const* environment, int flags);

}  // namespace omos::bare
