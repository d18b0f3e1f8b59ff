// What a worker finds out after a build: whether it saw the caller's files, and why it failed.
// Only facts about the machine count, never the words of a message, which may quote the user's
// text.
#pragma once

#include <string>

#include "proto/launch_settings.h"
#include "server/pipeline/build.h"

namespace omos::daemon {

// Turns the result into a refusal if a path cannot mean to the daemon what it means to the caller.
void refuse_other_files(const LaunchSettings& launch, const std::string& per_process_input,
                        BuildResult& result);
// Blames the cache if its disk is full, and names a limit or a permission that is the likely cause.
void diagnose_failure(const std::string& work_folder, uint64_t memory_limit, BuildResult& result);

}  // namespace omos::daemon
