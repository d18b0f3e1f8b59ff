// A write lease tells that a file is unused. Failing to open it for writing does not: some kernels
// allow that while it runs.
#include "server/emit/linked_files.h"

#include <fcntl.h>

#include <algorithm>

namespace omos {

bool is_in_use(const std::string& path) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file && !is_only_opener(file.get());
}

bool holds_file_in_use(const std::string& folder_of_linked_files) try {
  for (const std::string& name : list_folder(folder_of_linked_files)) {
    const std::string version = path_from(folder_of_linked_files, name);
    for (const std::string& file :
         is_folder(version) ? list_folder(version) : std::vector<std::string>())
      if (is_in_use(path_from(version, file))) return true;
  }
  return false;
} catch (const Error&) {
  return false;
}

std::string LinkedFiles::next_path() {
  const std::string folder = path_from(folder_, std::to_string(++count_));
  make_folders(folder);
  return paths_.emplace_back(path_from(folder, name_));
}

// Most of the file is room, which must stay a hole.
Fd LinkedFiles::copy_latest_to(const std::string& path) const {
  const Fd source = open_file(latest_, O_RDONLY);
  Fd copy = open_file(path, O_WRONLY | O_CREAT | O_EXCL, 0700);
  for (off_t start = 0; (start = ::lseek(source.get(), start, SEEK_DATA)) >= 0;) {
    const off_t end = ::lseek(source.get(), start, SEEK_HOLE);
    for (off_t target = start; start < end;)
      if (::copy_file_range(source.get(), &start, copy.get(), &target, end - start, 0) <= 0)
        fail_errno("cannot write {}", path);
  }
  if (errno != ENXIO) fail_errno("cannot read {}", latest_);
  return copy;
}

void LinkedFiles::set_latest(const std::string& path) {
  latest_ = path;
  stamp_ = stamp_of(path);
}

// Deleting a file that runs only keeps debuggers and profilers from finding it.
void LinkedFiles::tidy() {
  constexpr size_t max_versions = 16;
  size_t count = paths_.size();
  std::erase_if(paths_, [&](const std::string& path) {
    if (path == latest_ || (count <= max_versions && is_in_use(path))) return false;
    remove_tree(folder_of(path));
    --count;
    return true;
  });
}

}  // namespace omos
