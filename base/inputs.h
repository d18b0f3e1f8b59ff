// What a build looked at, so that the cache can tell when its result is stale.
#pragma once

#include <sys/stat.h>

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
  bool has_content() const { return S_ISREG(mode) || S_ISDIR(mode); }
};

// Does not take NFS's or FUSE's word for what they have cached.
FileStamp stamp_of(const std::string& path);
FileStamp stamp_at(int folder, const std::string& name);

// What it takes, beyond the stamp, to tell that a file or folder is the same.
struct FileTraits {
  // Only `open` tells what a process gets: NFS and FUSE then look again, and permissions that are
  // not everybody's are applied.
  bool needs_open = false;
  bool is_readable = true;
  bool is_executable = false;
  // The content can change while the stamp stays, as through a shared mapping on tmpfs.
  bool hides_writes = false;
  // Not 0 if the times may come from a file system image, whose next version can repeat them with
  // other content. Then the stamp holds for this mount_version_of() only.
  uint64_t mount = 0;
  // A remount changes this and nothing of the stamp.
  bool is_noexec = false;

  bool operator==(const FileTraits&) const = default;
};

FileTraits traits_of(const std::string& path);  // opens the file or folder
// Call before reading a file: unless it `hides_writes`, any later write then changes its stamp.
// This may wait for the disk.
void make_next_write_show(const std::string& path);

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
  FileTraits traits;      // for InputKind::content
  std::string digest;     // if it `hides_writes`: of the content before the build read it
};

// Of a file's bytes or a folder's names; empty for anything else, and for what cannot be read.
std::string content_digest(const std::string& path, const FileStamp& stamp);

class InputLog {
 public:
  // Files under `own_folder` are named by content and never change, so they are only stamped.
  explicit InputLog(std::string own_folder = "") : own_folder_(std::move(own_folder)) {}
  virtual ~InputLog() = default;

  // Call before looking at the path, so that a change during the build shows in its stamp.
  const Input& note(InputKind kind, const std::string& path);
  std::vector<Input> all() const;

 protected:
  void look_at(Input& input);  // fills in all but its kind and path
  // Sees to it that a later change of a file or folder shows, in its stamp or against its digest.
  virtual void guard_content(Input& input);

  std::string own_folder_;
  std::map<std::pair<std::string, InputKind>, Input> inputs_;
};

}  // namespace omos
