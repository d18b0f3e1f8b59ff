// The command doctor: tries what OMOS needs of this machine, and names a remedy for each lack.
#include <gnu/libc-version.h>
#include <sys/ptrace.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <set>

#include "base/file_systems.h"
#include "base/files.h"
#include "base/process.h"
#include "base/text.h"
#include "client-lib/control/client.h"
#include "client-lib/omosctl/command.h"
#include "client-lib/omosctl/compilers.h"
#include "client-lib/omosctl/output.h"
#include "client-lib/omosctl/programs.h"
#include "client-lib/omosctl/wrapper.h"
#include "proto/job.h"
#include "proto/omosctl.json.h"
#include "proto/reasons.h"
#include "server/daemon/config/config.h"

namespace omos {
namespace {

struct Findings {
  control::DoctorReport report;

  Findings() { report.set_healthy(true); }
  void ok(const char* name, const std::string& detail) { add(name, control::LEVEL_OK, detail, ""); }
  void warning(const char* name, const std::string& detail, const std::string& remedy) {
    add(name, control::LEVEL_WARNING, detail, remedy);
  }
  void problem(const char* name, const std::string& detail, const std::string& remedy) {
    add(name, control::LEVEL_PROBLEM, detail, remedy);
    report.set_healthy(false);
  }
  void add(const char* name, control::CheckLevel level, const std::string& detail,
           const std::string& remedy) {
    control::DoctorCheck& check = *report.add_checks();
    check.set_name(name);
    check.set_level(level);
    check.set_detail(detail);
    check.set_remedy(remedy);
  }
};

std::string first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

std::string kernel_setting(const std::string& path) {
  return ::access(path.c_str(), R_OK) == 0 ? first_line(read_file(path)) : "";
}

void check_system(Findings& findings) {
  utsname system{};
  ::uname(&system);
  findings.ok("system", fmt::format("Linux {}, glibc {}", system.release, gnu_get_libc_version()));
  for (const char* part :
       {"/bin/omos", "/bin/omosd", "/libexec/omos/launcher", "/lib/omos/libomos-audit.so"})
    if (!exists(installation_folder() + part))
      findings.problem("installation", installation_folder() + part + " is missing",
                       "install OMOS again");
  // Builds do not search PATH.
  if (!exists("/usr/bin/cc") && !exists("/usr/local/bin/cc"))
    findings.warning(
        "compiler",
        "there is no cc in /usr/bin or /usr/local/bin, so blueprints cannot use 'source'",
        "install gcc");
}

void check_ptrace(Findings& findings) {
  const pid_t child = ::fork();
  if (child == 0) ::_exit(::ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) == 0 ? 0 : 1);
  if (child < 0) fail_errno("cannot start a process");
  if (wait_for_exit(child) == 0) return findings.ok("ptrace", "a process may trace its child");
  const std::string scope = kernel_setting("/proc/sys/kernel/yama/ptrace_scope");
  findings.problem("ptrace", "denied, so no image can be built and programs fall back (no-ptrace)",
                   scope == "2" ? "set the sysctl kernel.yama.ptrace_scope to 1"
                   : scope == "3"
                       ? "set kernel.yama.ptrace_scope to 1 in /etc/sysctl.d, and reboot"
                       : "allow ptrace in the container's seccomp profile, or leave the debugger");
}

void check_variables(Findings& findings) {
  const std::set<std::string> keyed{"LD_LIBRARY_PATH", "LD_PRELOAD", "LD_BIND_NOW", "LD_RUN_PATH"};
  for (const std::string& entry : own_variables()) {
    const std::string name(variable_name(entry));
    if (name == "LD_AUDIT" && job::is_own_module(variable(name))) continue;
    if (name.starts_with("LD_") && !keyed.contains(name))
      findings.warning("environment",
                       name + " is set; if ld.so reads it, programs fall back (loader-variable)",
                       "unset it");
  }
  if (is_switched_on("OMOS_DISABLE"))
    findings.warning("environment", "OMOS_DISABLE is set, which makes programs fall back",
                     "unset it");
  for (const std::string& problem : load_config().problems)
    findings.warning("configuration", "ignoring " + problem,
                     "correct it; 'omosctl config' lists the settings");
}

// The daemon chose its folder by the variables that it was started with, which may not be ours.
std::string why_cache_is_temporary(const std::string& folder) {
  if (cache_folder() != folder) return "the daemon was started with other variables than these";
  const std::string home = variable("HOME");
  if (home.empty()) return "HOME is unset";
  if (!home.starts_with('/') || !is_folder(home)) return "HOME is not a folder's absolute path";
  if (may_be_shared_with_other_machines(home + "/.cache/omos"))
    return home + "/.cache lies on a network or FUSE file system";
  return home + "/.cache/omos cannot be written, or would be in another user's folder";
}

void check_cache(Findings& findings, const control::DaemonStatus& status) {
  const std::string& folder = status.cache();
  const std::string remedy = "point OMOS_CACHE_DIR at another folder, then run 'omosctl stop'";
  struct statvfs volume{};
  if (!status.cache_problem().empty())
    return findings.problem("cache", status.cache_problem(), remedy);
  if (::statvfs(folder.c_str(), &volume) != 0)
    return errno == ENOENT
               ? findings.warning("cache", folder + " has gone", "none: the daemon makes it again")
               : findings.warning("cache", fmt::format("{}: {}", folder, std::strerror(errno)),
                                  remedy);
  const uint64_t free = uint64_t{volume.f_bavail} * volume.f_frsize;
  const std::string detail = fmt::format("{}, with {} free", folder, size_text(free));
  if (volume.f_flag & ST_NOEXEC)
    findings.warning("cache", detail + ", is mounted noexec, so code is served from memory",
                     remedy);
  else if (free < 512 << 20)
    findings.warning("cache", detail + ", is on a file system that is nearly full",
                     "free some space there, or " + remedy);
  else if (variable("OMOS_CACHE_DIR").empty() &&
           folder.starts_with(private_temporary_folder() + "/"))
    findings.warning("cache", detail + ", is temporary, since " + why_cache_is_temporary(folder),
                     remedy);
  else
    findings.ok("cache", detail);
}

void check_huge_pages(Findings& findings, const control::DaemonStatus& status) {
  const control::HugePages source = status.huge_pages();
  if (source == control::HUGE_PAGES_FILE)
    return findings.ok("huge pages", "from the cache's files");
  if (source == control::HUGE_PAGES_MEMORY)
    return findings.ok("huge pages", "from memory, within memory-budget");
  const std::string mode = kernel_setting("/sys/kernel/mm/transparent_hugepage/enabled");
  if (source == control::HUGE_PAGES_UNTRIED && !mode.empty())
    return findings.ok("huge pages", "no image has asked for them yet; the kernel says: " + mode);
  const char* remedy =
      "raise memory-budget, free some memory, or use Linux 6.1 or newer; then run 'omosctl stop'";
  if (mode.empty()) remedy = "use a kernel with transparent huge pages, and mount /sys";
  if (mode.find("[never]") != std::string::npos)
    remedy =
        "write madvise to /sys/kernel/mm/transparent_hugepage/enabled, then run 'omosctl stop'";
  findings.warning("huge pages", "not to be had, so large programs gain less", remedy);
}

void check_fallbacks(Findings& findings, const control::EventCounts& stats) {
  std::map<std::string, uint64_t> counts;
  for (const control::NamedCount& count : stats.fallbacks_by_reason())
    counts[count.key()] = count.value();
  const auto check = [&](Reason reason, const char* name, const char* meaning) {
    if (counts[name] == 0) return;
    const std::string detail = fmt::format("{} for {}: {}", counts[name], name, meaning);
    if (reason == Reason::first_launch || reason == Reason::stale || reason == Reason::rarely_run ||
        reason == Reason::excepted)
      findings.ok("fallbacks", detail);
    else
      findings.warning("fallbacks", detail, "see 'omosctl explain PROGRAM' and 'omosctl log'");
  };
#define OMOS_CHECK_REASON(id, name, meaning) check(Reason::id, name, meaning);
  OMOS_REASONS(OMOS_CHECK_REASON)
#undef OMOS_CHECK_REASON
}

void check_launch(Findings& findings) {
  ::setenv("OMOS_STRICT", "1", 1);
  ::unsetenv("OMOS_DISABLE");
  const Finished launch = run_process({loader_path(), "/bin/true"});
  if (launch.status == 0) return findings.ok("launch", "/bin/true runs from an image");
  findings.problem(
      "launch", fmt::format("status {}: {}", launch.status, first_line(launch.output)),
      "mend any other findings, then see 'omosctl explain /bin/true' and 'omosctl log'");
}

void check_daemon(Findings& findings) {
  try {
    ControlClient client = ControlClient::connect_or_start();
    check_fallbacks(findings, client.stats().this_daemon());
    check_launch(findings);
    const control::DaemonStatus status = ControlClient::connect_or_start().status();
    findings.ok("daemon", fmt::format("process {}, on {}", status.pid(), status.socket()));
    check_cache(findings, status);
    check_huge_pages(findings, status);
  } catch (const Error& error) {
    findings.problem("daemon", error.what(),
                     "mend any other findings, and see 'omosctl log'; if the socket or its folder "
                     "is at fault, point OMOS_SOCKET into a folder of your own");
  }
}

void check_wrapped_compiler(Findings& findings, const std::string& path) {
  const std::string remedy = "remove the wrapper, and build with 'omosctl run --children'";
  if (const std::string cache = cache_that_misses_upgrades(); !cache.empty())
    findings.problem(
        "ccache",
        fmt::format("{} hides its compiler's upgrades from {}, which then returns old objects",
                    path, cache),
        remedy);
  else
    findings.warning("ccache", path + " wraps a compiler, whose upgrades a compiler cache may miss",
                     "if you come to use ccache or sccache, " + remedy);
}

void check_wrapper(Findings& findings, const std::string& path, const Wrapper& wrapper) {
  for (const std::string& needed : {wrapper.loader, wrapper.program})
    if (!needed.empty() && !exists(needed))
      findings.problem("wrappers",
                       fmt::format("{} needs {}: {}", path, needed, std::strerror(errno)),
                       wrapper.integrity == Wrapper::Integrity::edited
                           ? "it was edited, so correct or delete it yourself"
                           : "wrap the program again, or unwrap it");
  if (is_compiler(wrapper.program.empty() ? path : wrapper.program))
    check_wrapped_compiler(findings, path);
}

void check_wrappers(Findings& findings) {
  std::vector<std::string> places = path_folders();
  places.push_back(default_wrapper_folder());
  std::set<std::string> folders;
  for (const std::string& folder : places)
    if (is_folder(folder)) folders.insert(real_path(folder));
  size_t count = 0;
  for (const std::string& folder : folders) {
    for (const std::string& path : wrappers_in(folder)) {
      ++count;
      if (const std::optional<Wrapper> wrapper = read_wrapper(path))
        check_wrapper(findings, path, *wrapper);
    }
  }
  findings.ok("wrappers", fmt::format("{} on PATH and in the default folder", count));
}

}  // namespace

int doctor_command(const CommandCall& call) {
  Findings findings;
  for (const auto check :
       {check_system, check_ptrace, check_variables, check_daemon, check_wrappers})
    check(findings);
  if (call.json()) {
    print_json(findings.report);
  } else {
    TextTable table("lll");
    for (const control::DoctorCheck& check : findings.report.checks()) {
      table.add({word_for(check.level()), check.name(), check.detail()});
      if (!check.remedy().empty()) table.add({"", "", "remedy: " + check.remedy()});
    }
    table.print();
  }
  return findings.report.healthy() ? 0 : 1;
}

}  // namespace omos
