// A write lease tells that a file is unused. Failing to open it for writing does not: some kernels
// allow that while it runs.
#include "server/emit/linked_files.h"

#include <fcntl.h>

#include <algorithm>

namespace omos {
namespace {

constexpr size_t max_earlier_versions = 15;
constexpr size_t max_lacking_extents = 20'000;

bool is_in_use(const std::string& path) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file && !is_only_opener(file.get());
}

// Most of the file is room, which must stay a hole.
std::vector<FileExtent> extents_of(const Fd& file, const std::string& path) {
  std::vector<FileExtent> extents;
  for (off_t start = 0, end = 0; (start = ::lseek(file.get(), end, SEEK_DATA)) >= 0;) {
    end = ::lseek(file.get(), start, SEEK_HOLE);
    extents.push_back({static_cast<uint64_t>(start), static_cast<uint64_t>(end)});
  }
  if (errno != ENXIO) fail_errno("cannot read {}", path);
  return extents;
}

void copy_extent(const Fd& source, const Fd& target, FileExtent extent, const std::string& path) {
  const auto end = static_cast<off_t>(extent.end);
  for (auto from = static_cast<off_t>(extent.start), to = from; from < end;)
    if (::copy_file_range(source.get(), &from, target.get(), &to, end - from, 0) <= 0)
      fail_errno("cannot write {}", path);
}

}  // namespace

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
  return earlier_.emplace_back(path_from(folder, name_)).path;  // in case it is never finished
}

void LinkedFiles::set_latest(Version version) {
  std::erase_if(earlier_, [&](const Version& other) { return other.path == version.path; });
  if (!latest_.path.empty()) earlier_.push_back(std::move(latest_));
  latest_ = std::move(version);
}

void LinkedFiles::note_link(const std::string& path) {
  set_latest({path, stamp_of(path), std::vector<FileExtent>()});
  for (Version& version : earlier_) version.lacks.reset();
}

// A server is still running when its next version is made, but the one before has ended. So two
// files take turns, and neither is copied whole.
Fd LinkedFiles::open_for_patch(bool may_overwrite) {
  if (may_overwrite && !is_in_use(latest())) return open_file(latest(), O_WRONLY);
  const Fd source = open_file(latest(), O_RDONLY);
  const auto spare = std::ranges::find_if(earlier_, [&](const Version& version) {
    return may_overwrite && version.lacks && version.is_intact() && !is_in_use(version.path);
  });
  const Version version =
      spare != earlier_.end() ? *spare : Version{.lacks = extents_of(source, latest())};
  const std::string path = version.path.empty() ? next_path() : version.path;
  Fd target = open_file(path, O_WRONLY | O_CREAT, 0700);
  for (const FileExtent extent : *version.lacks) copy_extent(source, target, extent, path);
  set_latest({path, {}, std::vector<FileExtent>()});
  return target;
}

void LinkedFiles::note_patch(const std::vector<FileExtent>& written) {
  latest_.stamp = stamp_of(latest());
  for (Version& version : earlier_) {
    if (!version.lacks) continue;
    version.lacks->insert(version.lacks->end(), written.begin(), written.end());
    if (version.lacks->size() > max_lacking_extents) version.lacks.reset();
  }
}

// Deleting a file that runs only keeps debuggers and profilers from finding it.
void LinkedFiles::tidy() {
  size_t count = earlier_.size();
  bool has_spare = false;
  std::erase_if(earlier_, [&](const Version& version) {
    if (count <= max_earlier_versions &&
        (is_in_use(version.path) || (version.lacks && !std::exchange(has_spare, true))))
      return false;
    remove_tree(folder_of(version.path));
    --count;
    return true;
  });
}

}  // namespace omos
