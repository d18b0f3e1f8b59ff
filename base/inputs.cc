// Stamps and logs the inputs of a build.
#include "base/inputs.h"

#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include "base/digest.h"
#include "base/file_systems.h"
#include "base/files.h"
#include "base/text.h"

namespace omos {
namespace {

FileStamp stamp_with_flags(int folder, const char* path, int flags) {
  struct statx status;
  if (::statx(folder, path, flags | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &status) != 0) {
    // Where the kernel lacks statx, glibc stands in for it, but knows no such flag.
    if (errno != EINVAL || ::statx(folder, path, flags, STATX_BASIC_STATS, &status) != 0) return {};
  }
  const auto nanoseconds = [](statx_timestamp time) {
    return time.tv_sec * 1'000'000'000 + time.tv_nsec;
  };
  return {makedev(status.stx_dev_major, status.stx_dev_minor),
          status.stx_ino,
          status.stx_size,
          nanoseconds(status.stx_mtime),
          nanoseconds(status.stx_ctime),
          status.stx_mode};
}

bool is_the_same_for_everybody(int fd, mode_t mode) {
  return (mode & 0444) == 0444 && ((mode & 0111) == 0111 || (mode & 0111) == 0) &&
         ::fgetxattr(fd, "system.posix_acl_access", nullptr, 0) <= 0;
}

// A kernel's own ctime has nanoseconds. An image's has none, or is a copy of the mtime.
bool may_come_from_an_image(int fd, const FileStamp& stamp) {
  struct statvfs system{};
  return stamp.changed_ns % 1'000'000'000 == 0 ||
         (stamp.changed_ns == stamp.modified_ns && ::fstatvfs(fd, &system) == 0 &&
          (system.f_flag & ST_RDONLY) != 0);
}

// An overlay does not say what lies below it. But a disk can tell a file's extents, and tmpfs not.
bool lies_in_memory(int fd, FileSystem system, bool is_of_an_image) {
  fiemap extents{.fm_length = 1};
  return system == FileSystem::memory || (system == FileSystem::overlay && !is_of_an_image &&
                                          ::ioctl(fd, FS_IOC_FIEMAP, &extents) != 0);
}

Fd open_without_waiting(const std::string& path) {
  return Fd(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
}

}  // namespace

FileStamp stamp_of(const std::string& path) { return stamp_at(AT_FDCWD, path); }

FileStamp stamp_at(int folder, const std::string& name) {
  return stamp_with_flags(folder, name.c_str(), 0);
}

FileTraits traits_of(const std::string& path) {
  FileTraits traits{.is_executable = ::access(path.c_str(), X_OK) == 0,
                    .is_noexec = is_on_noexec_mount(path)};
  const Fd file = open_without_waiting(path);
  traits.is_readable = static_cast<bool>(file);
  traits.needs_open = true;
  if (!file) return traits;
  const FileStamp stamp = stamp_with_flags(file.get(), "", AT_EMPTY_PATH);
  const FileSystem system = file_system_of(file.get());
  traits.needs_open = system == FileSystem::fuse || system == FileSystem::network ||
                      !is_the_same_for_everybody(file.get(), stamp.mode);
  const bool is_of_an_image = may_come_from_an_image(file.get(), stamp);
  // Many FUSE file systems keep no ctime, and report the mtime, which anybody can set back.
  traits.hides_writes =
      (S_ISREG(stamp.mode) && lies_in_memory(file.get(), system, is_of_an_image)) ||
      (system == FileSystem::fuse && stamp.changed_ns == stamp.modified_ns);
  if (!traits.hides_writes && is_of_an_image) traits.mount = mount_version_of(file.get());
  return traits;
}

// A shared mapping sets the times when it first writes to a clean page, and not again while that
// page is dirty. Starting the write-back makes every page clean; only an overlay must await it.
void make_next_write_show(const std::string& path) {
  const Fd file = open_without_waiting(path);
  if (file_system_of(file.get()) == FileSystem::overlay)
    ::fdatasync(file.get());
  else
    ::sync_file_range(file.get(), 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE);
}

std::string content_digest(const std::string& path, const FileStamp& stamp) try {
  if (S_ISDIR(stamp.mode)) return digest_of(join(list_folder(path), "/"));
  return S_ISREG(stamp.mode) ? digest_of_file(path) : "";
} catch (const Error&) {
  return "";
}

void InputLog::guard_content(Input& input) {
  if (input.traits.hides_writes)
    input.digest = content_digest(input.path, input.stamp);
  else if (S_ISREG(input.stamp.mode))
    make_next_write_show(input.path);
}

void InputLog::look_at(Input& input) {
  input = {input.kind, input.path, stamp_of(input.path)};
  if (input.kind == InputKind::location && input.stamp.present())
    input.real_path = real_path(input.path);
  if (input.kind != InputKind::content || !input.stamp.has_content() ||
      folder_of(input.path) == own_folder_)
    return;
  input.traits = traits_of(input.path);
  guard_content(input);
}

const Input& InputLog::note(InputKind kind, const std::string& path) {
  const auto [place, is_new] = inputs_.try_emplace({path, kind});
  if (is_new) look_at(place->second = {kind, path});
  return place->second;
}

std::vector<Input> InputLog::all() const {
  std::vector<Input> inputs;
  inputs.reserve(inputs_.size());
  for (const auto& [key, input] : inputs_) inputs.push_back(input);
  return inputs;
}

}  // namespace omos
