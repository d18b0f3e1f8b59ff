// Where this machine's ld.so looks for libraries when no run path names them.
#pragma once

#include <string>
#include <vector>

#include "base/inputs.h"

namespace omos {

// In a run path, replaces $NAME, where no letter, digit or underscore follows, and ${NAME}.
void substitute_token(std::string& text, const std::string& name, const std::string& value);

class SystemLibraries {
 public:
  SystemLibraries(std::string cache_file, InputLog& inputs);

  const std::vector<std::string>& folders() const;
  // Tried in each folder before the folder itself, best first: those in glibc-hwcaps/, say.
  const std::vector<std::string>& subfolders() const;
  std::string lib_token() const;        // $LIB
  const std::string& platform() const;  // $PLATFORM
  // What ld.so.cache gives for `name`; empty if nothing.
  std::string cached_path(const std::string& name);

 private:
  std::string cache_file_;
  InputLog& inputs_;
  std::string cache_;
  bool cache_was_read_ = false;
};

}  // namespace omos
