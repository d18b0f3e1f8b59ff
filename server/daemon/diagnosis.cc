// Probes the disk, the children's use of memory, and the inputs' permissions.
#include "server/daemon/diagnosis.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <climits>
#include <cstring>

#include "base/files.h"

namespace omos::daemon {
namespace {

// A compiler that meets a full disk deletes its output, which leaves a little room again.
constexpr off_t least_room = 4 << 20;

bool means_full(int number) { return number == ENOSPC || number == EDQUOT; }

bool is_full(const std::string& folder) {
  const Fd probe(::open((folder + "/probe").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  // Beyond the file's end, so that a limit on the size of files does not apply.
  return (!probe || ::fallocate(probe.get(), FALLOC_FL_KEEP_SIZE, 0, least_room) != 0) &&
         means_full(errno);
}

bool a_child_came_near(uint64_t memory_limit) {
  rusage children{};
  ::getrusage(RUSAGE_CHILDREN, &children);
  return static_cast<uint64_t>(children.ru_maxrss) * 1024 > memory_limit / 2;
}

bool can_stand_for_the_folder(const std::string& path, const std::vector<Input>& inputs) {
  return !path.empty() && ::access(path.c_str(), X_OK) == 0 &&
         std::ranges::all_of(inputs,
                             [](const Input& input) { return input.path.size() < PATH_MAX; });
}

bool is_program_or_library(const std::string& path) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  Elf64_Ehdr header{};
  return ::pread(file.get(), &header, sizeof header, 0) == sizeof header &&
         std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
         header.e_ident[EI_CLASS] == ELFCLASS64 &&
         (header.e_type == ET_EXEC || header.e_type == ET_DYN);
}

}  // namespace

void refuse_noexec_code(BuildResult& result) {
  if (!result.image && result.reason != Reason::load_failed && result.reason != Reason::unsupported)
    return;
  const auto code = std::ranges::find_if(result.inputs, [](const Input& input) {
    return input.traits.is_noexec && is_program_or_library(input.path);
  });
  if (code == result.inputs.end()) return;
  const std::string cause = code->path + " lies on a file system that is mounted noexec";
  result.message = result.image ? cause : fmt::format("{}; {}", result.message, cause);
  if (result.image) result.reason = Reason::load_failed;
  result.image.reset();
}

void refuse_other_files(const LaunchSettings& launch, const std::string& per_process_input,
                        BuildResult& result) {
  if (!per_process_input.empty()) {
    result.message = per_process_input +
                     " leads through a link in /proc, which the daemon cannot follow for another "
                     "process; use the real path";
    result.reason = Reason::other_root;
  } else if (result.depends_on_working_folder &&
             !can_stand_for_the_folder(launch.working_folder, result.inputs)) {
    result.message =
        "a search path is relative, and the working folder is removed, too deep or closed to the "
        "daemon; change folder, or make the path absolute";
    result.reason = Reason::no_folder;
  } else {
    return;
  }
  result.image.reset();
  result.status = Status::failed;
  result.error_number = 0;
}

void diagnose_failure(const std::string& work_folder, uint64_t memory_limit, BuildResult& result) {
  if (result.reason != Reason::unsupported && result.reason != Reason::build_failed &&
      result.reason != Reason::load_failed && result.reason != Reason::cache_unusable)
    return;
  if (means_full(result.error_number) || is_full(work_folder)) {
    result.reason = Reason::cache_unusable;
    result.error_number = ENOSPC;
    return;
  }
  // The worker's new-handler sees neither a denied mmap nor what happens in a compiler.
  if (result.error_number == ENOMEM || a_child_came_near(memory_limit))
    result.message += fmt::format("; build-memory-limit is {} MiB", memory_limit >> 20);
  const auto closed = std::ranges::find_if(result.inputs, [](const Input& input) {
    return ::access(input.path.c_str(), R_OK) != 0 && errno == EACCES;
  });
  if (closed != result.inputs.end())
    result.message += fmt::format(
        "; the daemon may not read {}: if you may, run omosctl stop, and try again", closed->path);
}

}  // namespace omos::daemon
