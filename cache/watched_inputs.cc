// A file that has just been written is known by its content, until its stamp has settled: starting
// its write-back, as other builds do, would hold up the edit cycle. A folder is always known by its
// names, since its stamp changes whenever an editor saves a file in it.
#include "cache/watched_inputs.h"

#include <fcntl.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>

#include "base/files.h"
#include "cache/freshness.h"

namespace omos::cache {
namespace {

// It guards against accident alone, at ten times the speed of SHA-256.
std::string quick_digest(const std::string& path, const FileStamp& stamp) {
  if (!S_ISREG(stamp.mode)) return content_digest(path, stamp);
  const Fd file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  std::array<char, 64 << 10> buffer;
  XXH128_hash_t hash{};
  for (ssize_t size = 0; (size = ::read(file.get(), buffer.data(), buffer.size())) > 0;) {
    const std::array both{hash, XXH3_128bits(buffer.data(), size)};
    hash = XXH3_128bits(both.data(), sizeof both);
  }
  return fmt::format("{:x}-{:x}", hash.high64, hash.low64);
}

std::string real_path_if_any(const std::string& path) try {
  return real_path(path);
} catch (const Error&) {
  return "";
}

}  // namespace

void WatchedInputs::guard_content(Input& input) {
  const bool is_too_new = !is_settled(input.stamp, wall_clock_ns());
  if (is_too_new) too_new_.insert(&input);
  if (is_too_new || input.traits.hides_writes || S_ISDIR(input.stamp.mode))
    input.digest = quick_digest(input.path, input.stamp);
  else
    make_next_write_show(input.path);
}

void WatchedInputs::list_paths() {
  folders_.clear();
  listed_count_ = inputs_.size();
  for (auto& [key, input] : inputs_) {
    const std::string& path = key.first;
    // A path such as / or x/ is not its folder and its name.
    const bool has_name = !path.ends_with('/');
    std::vector<Path>& paths = folders_[has_name ? folder_of(path) : "/"].paths;
    if (paths.empty() || paths.back().inputs[0]->path != path)
      paths.push_back({has_name ? name_of(path) : path});
    paths.back().inputs.push_back(&input);
  }
}

bool WatchedInputs::has_same_content(Input& input, const FileStamp& stamp) {
  const bool is_folder = S_ISDIR(stamp.mode);
  if (stamp != input.stamp && !(is_folder && stamp.mode == input.stamp.mode)) return false;
  const FileTraits& traits = input.traits;
  if ((traits.needs_open || traits.mount != 0) &&
      (traits_of(input.path) != traits || stamp_of(input.path) != stamp))
    return false;
  if (stamp == input.stamp && !too_new_.contains(&input) && !traits.hides_writes) return true;
  input.stamp = stamp;
  if (!is_settled(stamp, wall_clock_ns()))
    too_new_.insert(&input);
  else if (too_new_.erase(&input) != 0 && !is_folder && !traits.hides_writes)
    make_next_write_show(input.path);
  return quick_digest(input.path, stamp) == input.digest;
}

// Returns whether it has changed. A file that is moved, and reached through a new link, gets
// another ctime. So one that is no link stays where it is as long as its folder does.
bool WatchedInputs::refresh(Path& path, const Folder& folder) {
  bool has_changed = false;
  path.goes_by_stamp = true;
  for (Input* input : path.inputs) {
    bool holds = (path.stamp.mode & S_IFMT) == (input->stamp.mode & S_IFMT);
    if (input->kind == InputKind::content) holds = has_same_content(*input, path.stamp);
    if (input->kind == InputKind::location)
      holds = real_path_if_any(input->path) == input->real_path;
    if (!holds) {
      too_new_.erase(input);
      look_at(*input);
      has_changed = true;
    }
    const FileTraits& traits = input->traits;
    path.goes_by_stamp &=
        holds && !too_new_.contains(input) && !traits.hides_writes && !traits.needs_open &&
        traits.mount == 0 &&
        (input->real_path.empty() || input->real_path == path_from(folder.real_path, path.name));
  }
  return has_changed;
}

std::vector<std::string> WatchedInputs::refresh() {
  // The store's own files never change, and each compilation adds one. '0' comes after '/'.
  inputs_.erase(inputs_.lower_bound({own_folder_ + "/", {}}),
                inputs_.lower_bound({own_folder_ + "0", {}}));
  if (listed_count_ != inputs_.size()) list_paths();
  std::vector<std::string> changed;
  for (auto& [folder_path, folder] : folders_) {
    const Fd opened(::open(folder_path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    const std::string real = opened ? real_path_if_any(folder_path) : "";
    const bool has_moved = std::exchange(folder.real_path, real) != real;
    for (Path& path : folder.paths) {
      const FileStamp stamp = opened ? stamp_at(opened.get(), path.name) : FileStamp{};
      if (std::exchange(path.stamp, stamp) == stamp && path.goes_by_stamp && !has_moved) continue;
      if (refresh(path, folder)) changed.push_back(path.inputs[0]->path);
    }
  }
  return changed;
}

}  // namespace omos::cache
