// Resolves a path from its folder's result, and leaves links, `.` and `..` to libc.
#include "cache/locator.h"

#include <sys/stat.h>

#include <filesystem>

#include "base/files.h"

namespace omos::cache {

FileStamp Locator::stamp(const std::string& path) {
  const FileStamp own = stamp_of(path, Links::keep);
  if (S_ISLNK(own.mode)) return stamp_of(path);
  real_paths_.try_emplace(path, resolve(path, own));
  return own;
}

const std::string& Locator::real_path(const std::string& path) {
  if (const auto known = real_paths_.find(path); known != real_paths_.end()) return known->second;
  return real_paths_.try_emplace(path, resolve(path, stamp_of(path, Links::keep))).first->second;
}

std::string Locator::resolve(const std::string& path, const FileStamp& own_stamp) {
  if (!own_stamp.present()) return "";
  const std::string name = name_of(path);
  if (S_ISLNK(own_stamp.mode) || name.empty() || name == "." || name == "..") {
    std::error_code absent;
    return std::filesystem::canonical(path, absent);
  }
  const std::string& folder = real_path(folder_of(path));
  return folder.empty() ? "" : path_from(folder, name);
}

}  // namespace omos::cache
