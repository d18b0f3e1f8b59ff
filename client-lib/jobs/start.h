// Starts a job's first process, and waits for it.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "client-lib/jobs/jobs.h"

namespace omos {

// See proto/job.h.
std::string job_settings(const Job& job, std::string_view mode, const std::string& address);

// Empty `settings` leave the descendants alone.
[[noreturn]] void become_job(const Job& job, const std::string& settings);

// Runs `body`, which must exec or throw, in a child, and passes signals on to it. Returns its wait
// status.
int wait_for_child(const std::function<void()>& body);

// Returns the exit status, unless a signal ended the child: then that ends this process too.
int end_like_child(int wait_status);

}  // namespace omos
