// Files, folders and paths.
#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

namespace omos {

Fd open_file(const std::string& path, int flags, mode_t mode) {
  Fd fd(::open(path.c_str(), flags | O_CLOEXEC, mode));
  if (!fd) fail_errno("{}", path);
  return fd;
}

std::string read_file(const std::string& path) {
  const Fd fd = open_file(path, O_RDONLY);
  std::string content;
  std::array<char, 65536> buffer;
  for (;;) {
    const ssize_t count = ::read(fd.get(), buffer.data(), buffer.size());
    if (count == 0) return content;
    if (count > 0)
      content.append(buffer.data(), count);
    else if (errno != EINTR)
      fail_errno("{}", path);
  }
}

void write_all(int fd, std::string_view data, const std::string& path) {
  while (!data.empty()) {
    const ssize_t count = ::write(fd, data.data(), data.size());
    if (count >= 0)
      data.remove_prefix(count);
    else if (errno != EINTR)
      fail_errno("cannot write {}", path);
  }
}

void write_at(int fd, uint64_t offset, Bytes bytes, const std::string& path) {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail_errno("cannot write {}", path);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void replace_file(const std::string& path, std::string_view data, mode_t mode) {
  std::string draft = folder_of(path) + "/.draft-XXXXXX";
  Fd fd(::mkostemp(draft.data(), O_CLOEXEC));
  if (!fd) fail_errno("cannot write {}", path);
  try {
    write_all(fd.get(), data, path);
    if (::fchmod(fd.get(), mode) != 0) fail_errno("cannot write {}", path);
    fd.reset();  // an open writer would make exec fail with ETXTBSY
    if (::rename(draft.c_str(), path.c_str()) != 0) fail_errno("cannot write {}", path);
  } catch (const Error&) {
    ::unlink(draft.c_str());
    throw;
  }
}

// The kernel grants a write lease only to a file's one open file. It is dropped at once, since it
// would hold up whoever opens the file next.
bool is_only_opener(int fd) {
  return ::fcntl(fd, F_SETLEASE, F_WRLCK) == 0 && ::fcntl(fd, F_SETLEASE, F_UNLCK) == 0;
}

bool exists(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }

bool is_folder(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

void make_folders(const std::string& path) {
  if (is_folder(path)) return;
  if (const std::string parent = folder_of(path); parent != path) make_folders(parent);
  if (::mkdir(path.c_str(), 0700) != 0 && !(errno == EEXIST && is_folder(path)))
    fail_errno("cannot make {}", path);
}

void remove_tree(const std::string& path) noexcept {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

std::vector<std::string> list_folder(const std::string& path) {
  std::error_code error;
  std::vector<std::string> names;
  for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error))
    names.push_back(entry->path().filename());
  if (error) throw_system_error(error.value(), path);
  std::sort(names.begin(), names.end());
  return names;
}

std::string real_path(const std::string& path) {
  std::error_code error;
  std::string real = std::filesystem::canonical(path, error);
  if (error) throw_system_error(error.value(), path);
  return real;
}

std::string folder_of(std::string_view path) {
  const size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return ".";
  return std::string(path.substr(0, std::max<size_t>(slash, 1)));
}

std::string nearest_existing(std::string path) {
  while (path != folder_of(path) && !exists(path)) path = folder_of(path);
  return path;
}

std::string name_of(std::string_view path) { return std::string(path.substr(path.rfind('/') + 1)); }

std::string path_from(std::string_view folder, std::string_view path) {
  if (path.starts_with('/')) return std::string(path);
  return fmt::format("{}{}{}", folder, folder.ends_with('/') ? "" : "/", path);
}

MappedFile::MappedFile(const std::string& path) {
  const Fd fd = open_file(path, O_RDONLY | O_NONBLOCK);  // a FIFO must not hang the open
  struct stat status{};
  if (::fstat(fd.get(), &status) != 0) fail_errno("{}", path);
  if (!S_ISREG(status.st_mode)) fail("{}: not a regular file", path);
  if (status.st_size == 0) return;
  void* start = ::mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, fd.get(), 0);
  if (start == MAP_FAILED) fail_errno("cannot map {}", path);
  bytes_ = {static_cast<const uint8_t*>(start), static_cast<size_t>(status.st_size)};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) ::munmap(const_cast<uint8_t*>(bytes_.data()), bytes_.size());
}

std::string temporary_folder() {
  for (const char* folder :
       std::array<const char*, 3>{std::getenv("TMPDIR"), "/tmp", std::getenv("XDG_RUNTIME_DIR")})
    if (folder != nullptr && is_folder(folder) && ::access(folder, W_OK | X_OK) == 0)
      return *folder == '/' ? folder : real_path(folder);
  throw Error(Status::failed, "/tmp cannot be written; set TMPDIR to a folder that can");
}

ScratchFolder::ScratchFolder(const std::string& parent) : path_(parent + "/omos-XXXXXX") {
  if (::mkdtemp(path_.data()) == nullptr) fail_errno("cannot make a folder in {}", parent);
}

}  // namespace omos
