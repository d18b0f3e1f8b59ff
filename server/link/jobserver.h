// Borrows job slots from GNU make, or from a program that speaks its protocol, such as cargo.
#pragma once

#include <string>

#include "base/fd.h"

namespace omos::linker {

// Each byte in the jobserver's pipe allows one job or thread besides the one that was started.
class JobTokens {
 public:
  // Takes what is free, without waiting. Where no jobserver can be reached, all is granted.
  JobTokens(const std::string& make_flags, size_t wanted);
  JobTokens(const JobTokens&) = delete;
  JobTokens& operator=(const JobTokens&) = delete;
  ~JobTokens();

  size_t granted() const { return tokens_.size(); }

 private:
  Fd pipe_;
  std::string tokens_;
};

}  // namespace omos::linker
