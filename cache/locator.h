// realpath for many paths at one moment: a folder that they share is resolved once.
#pragma once

#include <map>
#include <string>

#include "base/inputs.h"

namespace omos::cache {

class Locator {
 public:
  // As stamp_of. It also learns whether the path is a link, which saves real_path a system call.
  FileStamp stamp(const std::string& path);
  // `path` is absolute. The result is empty where nothing is there.
  const std::string& real_path(const std::string& path);

 private:
  std::string resolve(const std::string& path, const FileStamp& own_stamp);

  std::map<std::string, std::string> real_paths_{{"/", "/"}};
};

}  // namespace omos::cache
