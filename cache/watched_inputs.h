// A log of inputs that outlasts a build, and tells before each further one what has changed. It
// looks at every input each time: inotify misses a write through a mapping, and a folder that is
// renamed further up.
#pragma once

#include <set>

#include "base/inputs.h"

namespace omos::cache {

class WatchedInputs : public InputLog {
 public:
  using InputLog::InputLog;

  // Notes each input afresh that has changed, and returns their paths.
  std::vector<std::string> refresh();

 private:
  // A large program has thousands, so all that an unchanged one needs lies together.
  struct Path {
    std::string name;  // in its folder
    FileStamp stamp;
    bool goes_by_stamp = false;
    std::vector<Input*> inputs;
  };
  struct Folder {
    std::string real_path;
    std::vector<Path> paths;
  };

  void guard_content(Input& input) override;
  void list_paths();
  bool has_same_content(Input& input, const FileStamp& stamp);
  bool refresh(Path& path, const Folder& folder);

  std::map<std::string, Folder> folders_;
  size_t listed_count_ = 0;
  std::set<const Input*> too_new_;  // whose stamps might hide a write
};

}  // namespace omos::cache
