// Starts a job's first process, and waits for it.
#pragma once

#include <functional>

#include "client-lib/jobs/variables.h"

namespace omos {

// Executes the first program, after changing these variables.
[[noreturn]] void become_job(const Job& job, const VariableChanges& variables);

// Runs `body`, which must exec or throw, in a child, and passes signals on to it. Returns its wait
// status.
int wait_for_child(const std::function<void()>& body);

// Returns the exit status, unless a signal ended the child: then that ends this process too.
int end_like_child(int wait_status);

}  // namespace omos
