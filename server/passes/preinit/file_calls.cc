// A file is read whole when it is opened, and its descriptor exists only here.
#include "server/passes/preinit/file_calls.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>

#include "base/files.h"
#include "server/arch/system_calls.h"
#include "server/passes/preinit/string_functions.h"

namespace omos {
namespace {

using arch::disqualify;

constexpr uint64_t max_file_size = 32 << 20;

uint64_t common_number(uint64_t number) { return arch::in_common_form({number}).number; }

}  // namespace

bool FileCalls::serves(uint64_t number) {
  constexpr uint64_t numbers[] = {SYS_openat,  SYS_fstat, SYS_newfstatat, SYS_read,
                                  SYS_pread64, SYS_lseek, SYS_close};
  return common_number(number) == SYS_faccessat || std::ranges::count(numbers, number) != 0;
}

int FileCalls::integer(size_t position) const {
  return static_cast<int>(memory_.arithmetic.truncated(argument(position), 4).known());
}

std::string FileCalls::noted_path(InputKind kind, const arch::Value& pointer) {
  const std::string path = read_text(memory_, pointer);
  if (!path.starts_with('/')) disqualify("read {}, a relative path", path);
  const FileStamp stamp = stamp_of(path);
  const std::string real = stamp.present() ? real_path(path) : path;
  for (const char* changing : {"/proc/", "/sys/", "/dev/"})
    if (path.starts_with(changing) || real.starts_with(changing)) disqualify("read {}", path);
  if (kind == InputKind::content && stamp.present() &&
      (!S_ISREG(stamp.mode) || stamp.size > max_file_size))
    disqualify("open {}, which is too large or no regular file", path);
  files_.note(kind, path);
  return path;
}

int64_t FileCalls::probe(size_t path_position) {
  if (integer(path_position + 1) != F_OK) disqualify("ask for a file's permissions");
  const std::string path = noted_path(InputKind::presence, argument(path_position));
  return ::access(path.c_str(), F_OK) == 0 ? 0 : -errno;
}

int64_t FileCalls::open() {
  if ((integer(2) & ~(O_CLOEXEC | O_NOCTTY)) != O_RDONLY)
    disqualify("open a file for more than reading");
  const std::string path = noted_path(InputKind::content, argument(1));
  if (::access(path.c_str(), R_OK) != 0) return -errno;
  const int fd = open_.empty() ? STDERR_FILENO + 1 : open_.rbegin()->first + 1;
  open_[fd] = {read_file(path), stamp_of(path).mode};
  return fd;
}

int64_t FileCalls::read(const OpenFile& file, int64_t position) {
  if (position < 0) return -EINVAL;
  const std::string_view part =
      std::string_view(file.content)
          .substr(std::min<size_t>(position, file.content.size()), argument(2).known());
  write_known(memory_, argument(1), part);
  return std::ssize(part);
}

int64_t FileCalls::seek(OpenFile& file) const {
  const int whence = integer(2);
  if (whence != SEEK_SET && whence != SEEK_CUR && whence != SEEK_END) disqualify("look for holes");
  const int64_t from = whence == SEEK_END ? std::ssize(file.content) : file.position;
  const auto position = static_cast<int64_t>(argument(1).known() + (whence == SEEK_SET ? 0 : from));
  return position < 0 ? -EINVAL : file.position = position;
}

// The image is rebuilt only if the file's content changes, so the rest of its status is unknown.
int64_t FileCalls::describe(const OpenFile& file, const arch::Value& buffer) {
  struct stat status{};
  struct stat tags;
  std::memset(&tags, arch::make_tag(arch::Origin::process, 0), sizeof tags);
  status.st_mode = file.mode;
  status.st_size = std::ssize(file.content);
  status.st_blksize = page_size;
  tags.st_size = tags.st_blksize = tags.st_mode = 0;
  memory_.write(buffer, bytes_of(record_text(status)), bytes_of(record_text(tags)));
  return 0;
}

int64_t FileCalls::serve() {
  const uint64_t number = interpreter_.system_call_number();
  if (common_number(number) == SYS_faccessat) return probe(number == SYS_faccessat ? 1 : 0);
  if (number == SYS_openat) return open();
  if (number == SYS_newfstatat && !read_text(memory_, argument(1)).empty())
    disqualify("ask for a file's status");
  const auto found = open_.find(integer(0));
  if (found == open_.end()) disqualify("use descriptor {}", integer(0));
  OpenFile& file = found->second;
  switch (number) {
    case SYS_read: {
      const int64_t count = read(file, file.position);
      file.position += count;
      return count;
    }
    case SYS_pread64:
      return read(file, static_cast<int64_t>(argument(3).known()));
    case SYS_lseek:
      return seek(file);
    case SYS_close:
      open_.erase(found);
      return 0;
    default:
      return describe(file, argument(number == SYS_fstat ? 1 : 2));
  }
}

}  // namespace omos
