// The versions of one program's linked file, of which none is changed while it runs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/inputs.h"
#include "server/link/patchable_link.h"

namespace omos {

class LinkedFiles {
 public:
  // Each is FOLDER/NUMBER/NAME, since the kernel names a process after its file.
  LinkedFiles(std::string folder, std::string name)
      : folder_(std::move(folder)), name_(std::move(name)) {}

  const std::string& latest() const { return latest_.path; }
  bool is_intact() const { return latest_.is_intact(); }

  // For a whole link. Call note_link() when the file is written and closed.
  std::string next_path();
  void note_link(const std::string& path);

  // Opens a version that equals the latest and does not run, which becomes the latest. Unless
  // `may_overwrite`, it is a new one. Call note_patch() when it is written and closed.
  Fd open_for_patch(bool may_overwrite);
  void note_patch(const std::vector<FileExtent>& written);

  // Deletes the earlier versions that no process has open or mapped, but for one that can catch up.
  void tidy();

 private:
  struct Version {
    bool is_intact() const { return !path.empty() && stamp_of(path) == stamp; }
    std::string path;
    FileStamp stamp;
    std::optional<std::vector<FileExtent>> lacks;  // where the latest differs, if that is known
  };

  void set_latest(Version version);

  std::string folder_;
  std::string name_;
  uint64_t count_ = 0;
  Version latest_;
  std::vector<Version> earlier_;  // the oldest first
};

// Whether a process runs one or has it open. Where the kernel cannot tell, every file is in use.
bool holds_file_in_use(const std::string& folder_of_linked_files);

}  // namespace omos
