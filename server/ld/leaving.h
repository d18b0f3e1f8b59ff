// Ends the process without making its parent wait for the kernel to clean up.
#pragma once

#include <string>

#include "base/fd.h"

namespace omos::ld {

// Unmapping the inputs and freeing the replaced output can take a tenth of a large link. The kernel
// does both when their last user is gone, so a child that shares them outlives this process by a
// moment.
class QuickExit {
 public:
  explicit QuickExit(const std::string& output);  // before it is replaced
  [[noreturn]] void leave();                      // with status 0

 private:
  Fd old_output_;
};

}  // namespace omos::ld
