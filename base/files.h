// Files, folders and paths. Every failure throws an Error that names the path.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/fd.h"

namespace omos {

Fd open_file(const std::string& path, int flags, mode_t mode = 0600);  // adds O_CLOEXEC
std::string read_file(const std::string& path);
void write_all(int fd, std::string_view data, const std::string& path);
void write_at(int fd, uint64_t offset, Bytes bytes, const std::string& path);
// Readers see the old file or the whole new one.
void replace_file(const std::string& path, std::string_view data, mode_t mode = 0600);
// Whether no other open file or mapping refers to the file. It may raise SIGIO.
bool is_only_opener(int fd);
bool exists(const std::string& path);
bool is_folder(const std::string& path);
void make_folders(const std::string& path);  // new ones get mode 0700
void remove_tree(const std::string& path) noexcept;
std::vector<std::string> list_folder(const std::string& path);  // sorted names

std::string real_path(const std::string& path);
std::string folder_of(std::string_view path);
// `path` if it exists, else the nearest folder above it that does.
std::string nearest_existing(std::string path);
std::string name_of(std::string_view path);
// `path` as seen from `folder`; an absolute one is returned as it is.
std::string path_from(std::string_view folder, std::string_view path);

// A regular file, mapped for reading.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  MappedFile(MappedFile&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  MappedFile& operator=(MappedFile&&) = delete;
  ~MappedFile();
  Bytes bytes() const { return bytes_; }

 private:
  Bytes bytes_;
};

// $TMPDIR, /tmp or $XDG_RUNTIME_DIR: the first that can be written, as an absolute path.
std::string temporary_folder();

// A new folder under `parent` that goes away with this object.
class ScratchFolder {
 public:
  explicit ScratchFolder(const std::string& parent = temporary_folder());
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() { remove_tree(path_); }
  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace omos
