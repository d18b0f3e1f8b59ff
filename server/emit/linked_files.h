// The versions of one program's linked file, of which none is changed or deleted while it runs.
#pragma once

#include <string>
#include <vector>

#include "base/files.h"
#include "base/inputs.h"

namespace omos {

class LinkedFiles {
 public:
  // Each is FOLDER/NUMBER/NAME, since the kernel names a process after its file.
  LinkedFiles(std::string folder, std::string name)
      : folder_(std::move(folder)), name_(std::move(name)) {}

  const std::string& latest() const { return latest_; }
  bool is_intact() const { return !latest_.empty() && stamp_of(latest_) == stamp_; }
  std::string next_path();
  Fd copy_latest_to(const std::string& path) const;  // and opens the copy for writing
  // Call when the file is written and closed.
  void set_latest(const std::string& path);
  // Deletes the earlier versions that no process has open or mapped.
  void tidy();

 private:
  std::string folder_;
  std::string name_;
  std::string latest_;
  FileStamp stamp_;
  uint64_t count_ = 0;
  std::vector<std::string> paths_;
};

// Whether a process runs it or has it open. Where the kernel cannot tell, every file is in use.
bool is_in_use(const std::string& path);
bool holds_file_in_use(const std::string& folder_of_linked_files);

}  // namespace omos
