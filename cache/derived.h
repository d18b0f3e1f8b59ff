// The files that builds keep under state/derived: objects, links, views and analyses.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/inputs.h"

namespace omos::cache {

class DerivedFiles {
 public:
  explicit DerivedFiles(const std::string& state_folder);

  uint64_t bytes() const;
  // Deletes the oldest of those not `in_use` (sorted, relative to the state folder) until the rest
  // of them fit `budget`. A build that runs may need one, and must then be repeated under a shield.
  void trim(uint64_t budget, const std::vector<std::string>& in_use) const;
  // Changes before any daemon deletes one.
  FileStamp last_trim() const { return stamp_of(trim_mark_); }
  // Nothing is trimmed while the result is open.
  Fd shield() const;

 private:
  std::string folder_;
  std::string trim_mark_;
};

}  // namespace omos::cache
