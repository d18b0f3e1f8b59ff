// A failed build's own message often hides the cause: a compiler that meets a full disk just exits
// with an error. So the worker looks at the machine afterwards. The words of a message never count,
// since they may quote the user's text.
#pragma once

#include <string>

#include "proto/launch_settings.h"
#include "server/pipeline/build.h"

namespace omos::daemon {

// Turns the result into a refusal if a path cannot mean to the daemon what it means to the caller.
void refuse_other_files(const LaunchSettings& launch, const std::string& per_process_input,
                        BuildResult& result);
// Gives the result Reason::cache_unusable and ENOSPC if the cache's disk is full. Otherwise names a
// limit or a permission that is the likely cause.
void diagnose_failure(const std::string& work_folder, uint64_t memory_limit, BuildResult& result);

// An image holds copies of code, which would run where the kernel and ld.so refuse the originals.
// So one whose program or library lies on a noexec mount becomes a refusal. Objects, archives and
// sources may lie there, as they may for a native link.
void refuse_noexec_code(BuildResult& result);

}  // namespace omos::daemon
