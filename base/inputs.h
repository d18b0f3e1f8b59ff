// What a build looked at, so that the cache can tell when its result is stale.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace omos {

// What statx says of a path. All zero where nothing is there.
struct FileStamp {
  uint64_t device = 0;
  uint64_t inode = 0;
  uint64_t size = 0;
  int64_t modified_ns = 0;
  int64_t changed_ns = 0;
  uint32_t mode = 0;

  bool operator==(const FileStamp&) const = default;
  bool present() const { return mode != 0; }
};

enum class Links { follow, keep };  // as to the last part of a path
FileStamp stamp_of(const std::string& path, Links links = Links::follow);

enum class InputKind {
  presence,  // only whether something is there, and of which type
  content,   // a file's bytes and mode, or a folder's list of names; or that nothing is there
  location,  // what real_path makes of it
};

struct Input {
  InputKind kind = InputKind::content;
  std::string path;  // absolute
  FileStamp stamp;
  std::string real_path;  // for InputKind::location
};

class InputLog {
 public:
  // Call before looking at the path, so that a change during the build shows in its stamp.
  const Input& note(InputKind kind, const std::string& path);
  std::vector<Input> all() const;

 private:
  std::map<std::pair<std::string, InputKind>, Input> inputs_;
};

}  // namespace omos
