// Writes a job's settings, and edits LD_AUDIT.
#include "client-lib/jobs/variables.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cctype>
#include <tuple>

#include "base/digest.h"
#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "base/variables.h"
#include "bootstrap-loader/freestanding/restrictions.h"
#include "proto/folders.h"
#include "proto/job.h"

namespace omos {
namespace {

// Leaves nothing that a shell, a Makefile or a line of `env` could misread.
std::string setting(std::string_view name, std::string_view value) {
  std::string text(name);
  for (const unsigned char byte : value)
    text += std::isalnum(byte) != 0 || std::string_view("/._-=").find(static_cast<char>(byte)) !=
                                           std::string_view::npos
                ? std::string(1, static_cast<char>(byte))
                : fmt::format("%{:02x}", byte);
  return text + ',';
}

// What decides a daemon's cache and configuration.
std::string daemon_settings() {
  std::string text;
  for (const std::string& entry : own_variables()) {
    const std::string name(variable_name(entry));
    const std::string value = variable(name);
    if (value.empty() ||
        bare::is_listed(name, "OMOS_JOB OMOS_SOCKET OMOS_STRICT OMOS_DISABLE OMOS_PATH"))
      continue;
    if (bare::is_listed(name, "OMOS_CACHE_DIR OMOS_CONFIG") && !value.starts_with('/'))
      text += setting(job::daemon_variable, name + "=" + path_from(real_path("."), value));
    else if (name.starts_with("OMOS_") || name.ends_with("SAN_OPTIONS") ||
             bare::is_listed(name, "HOME XDG_CACHE_HOME XDG_CONFIG_HOME"))
      text += setting(job::daemon_variable, entry);
  }
  return text;
}

// The kernel does not tell who adopts orphans, so this makes one and asks it.
pid_t find_reaper() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return 1;
  const Fd reader(ends[0]);
  std::array<pid_t, 2> orphan_and_reaper{0, 1};
  const pid_t child = ::fork();
  if (child == 0) {
    if (const pid_t parent = ::getpid(); ::fork() == 0) {
      while (::getppid() == parent) ::sched_yield();
      orphan_and_reaper = {::getpid(), ::getppid()};
      std::ignore = ::write(ends[1], &orphan_and_reaper, sizeof orphan_and_reaper);
    }
    ::_exit(0);
  }
  ::close(ends[1]);
  if (child > 0) ::waitpid(child, nullptr, 0);
  std::ignore = ::read(reader.get(), &orphan_and_reaper, sizeof orphan_and_reaper);
  const auto [orphan, reaper] = orphan_and_reaper;
  if (orphan != 0 && reaper == ::getpid()) ::waitpid(orphan, nullptr, 0);
  return reaper;
}

// ld.so splits LD_AUDIT at colons, expands `$` and knows no quoting. So under such a prefix the
// module goes by a link beside `address`, in a folder of the user's own.
std::string module_of(const Job& job, const std::string& address) {
  const std::string folder = path_from(job.prefix, "lib");
  if (::access((folder + "/omos/libomos-audit.so").c_str(), R_OK) != 0)
    fail_errno("{}/omos/libomos-audit.so", folder);
  if (folder.find_first_of(":$") == std::string::npos) return folder + job::module_suffix;
  const std::string link = fmt::format("{}.{:.8}", address, digest_of(folder));
  if (link.find_first_of(":$") != std::string::npos)
    throw Error(Status::failed, fmt::format("a job cannot use a path with ':' or '$': {}", folder));
  make_own_folder(folder_of(link));
  if (::symlink(folder.c_str(), link.c_str()) != 0 && errno != EEXIST) fail_errno("{}", link);
  if (real_path(link) != real_path(folder)) throw Error(Status::failed, link + " is in the way");
  return link + job::module_suffix;
}

std::vector<std::string> other_modules() {
  std::vector<std::string> modules = split(variable(job::audit_variable), ":");
  std::erase_if(modules, job::is_own_module);
  return modules;
}

VariableChanges variables_for(const Job& job, std::string settings, const std::string& address,
                              uint64_t filters) {
  settings += setting(job::address, address);
  if (filters != 0) settings += setting(job::filters, std::to_string(filters));
  settings.pop_back();
  std::vector<std::string> modules = other_modules();
  modules.push_back(module_of(job, address));
  return {{job::audit_variable, join(modules, ":")}, {job::settings_variable, settings}};
}

}  // namespace

VariableChanges job_variables(const Job& job) {
  std::string settings = job.changes_behaviour ? job::mode_changed : job::mode_faster;
  if (!job.followed.empty()) settings += setting(job::blueprint, job.followed);
  for (const std::string& pattern : job.exceptions) settings += setting(job::exception, pattern);
  const bare::Restrictions restrictions = bare::Restrictions::of_this_thread();
  if (restrictions.is_traced) settings += setting(job::traced, "1");
  if (!job.private_daemon) {
    settings += setting(job::origin, fmt::format("{:x}", bare::surroundings(restrictions))) +
                setting(job::reaper, std::to_string(find_reaper())) + daemon_settings();
  }
  return variables_for(job, settings, launch_socket_path(), restrictions.filters);
}

VariableChanges profile_variables(const Job& job, const std::string& log) {
  if (!other_modules().empty())
    throw Error(Status::failed, "profile cannot work beside another audit module; unset LD_AUDIT");
  return variables_for(job, job::mode_profile, log, bare::Restrictions::of_this_thread().filters);
}

VariableChanges variables_without_job() {
  const std::vector<std::string> modules = other_modules();
  return {{job::audit_variable, modules.empty() ? std::nullopt : std::optional(join(modules, ":"))},
          {job::settings_variable, std::nullopt}};
}

void change_variables(const VariableChanges& changes) {
  for (const auto& [name, value] : changes)
    value ? ::setenv(name.c_str(), value->c_str(), 1) : ::unsetenv(name.c_str());
}

}  // namespace omos
