// The variables that make a process, and all that it starts, a job. See proto/job.h.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client-lib/jobs/jobs.h"

namespace omos {

struct VariableChange {
  std::string name;
  std::optional<std::string> value;  // none to unset it
};
using VariableChanges = std::vector<VariableChange>;

// Both replace any job that this process is in, and keep other audit modules.
VariableChanges job_variables(const Job& job);
VariableChanges profile_variables(const Job& job, const std::string& log);

VariableChanges variables_without_job();

// In this process.
void change_variables(const VariableChanges& changes);

}  // namespace omos
