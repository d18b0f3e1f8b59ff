// The daemon gets the settings that the job began with, whatever this program's parents changed.
#include "bootstrap-loader/audit/job_daemon.h"

#include "bootstrap-loader/arena.h"
#include "bootstrap-loader/freestanding/orphaned_start.h"

namespace omos::bare {
namespace {

// Removes a marker that is older.
bool is_recent(const char* marker, uint64_t seconds) {
  const struct stat status = status_of(marker, AT_SYMLINK_NOFOLLOW);
  if (status.st_mode == 0) return false;
  timespec now = {};
  sys(SYS_clock_gettime, CLOCK_REALTIME, &now);
  if (static_cast<uint64_t>(now.tv_sec - status.st_mtime) < seconds) return true;
  sys(SYS_unlink, marker);
  return false;
}

// False if it is there already.
bool make_marker(const char* marker) { return sys(SYS_mknod, marker, S_IFREG | 0600, 0) == 0; }

// Where not even the marker can be made, neither could the socket.
bool claim_attempt(const char* marker) {
  if (!exists(join({folder_part(marker)})))
    for (size_t end = 0; (end = Text(marker).find('/', end + 1)) != Text::npos;)
      sys(SYS_mkdir, join({before(marker, end)}), 0700);
  return !is_recent(marker, 60) && make_marker(marker);
}

const char* const* daemon_environment(const JobSettings& job) {
  // Each setting takes more than four bytes of the text.
  const size_t most = job.text().size() / 4 + 2;
  auto* const environment = reinterpret_cast<const char**>(allocate(most * sizeof(char*)));
  const char** end = environment;
  *end++ = join({"OMOS_SOCKET=", job.value(job::address)});
  for (Text rest = job.text(), next;
       !(next = job::take_setting(rest, job::daemon_variable)).empty();)
    *end++ = JobSettings::unescaped(next);
  *end = nullptr;
  return environment;
}

}  // namespace

void start_job_daemon(const JobSettings& job, bool is_needed, TimeBudget& budget) {
  const char* marker = join({job.value(job::address), ".starting"});
  if (!is_needed && (adopts_orphans() || !claim_attempt(marker))) return;
  const long reaper = is_needed ? 0 : static_cast<long>(number_in(job.value(job::reaper)));
  start_daemon_as_orphan(
      {job.beside_module("../../bin/omosd"), daemon_environment(job), marker, reaper}, budget);
}

void note_silent_daemon(const char* socket) { make_marker(join({socket, ".silent"})); }
bool is_daemon_silent(const char* socket) { return is_recent(join({socket, ".silent"}), 10); }

}  // namespace omos::bare
