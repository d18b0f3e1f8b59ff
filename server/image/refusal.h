// An input that works, but that gets no image.
#pragma once

#include "base/error.h"
#include "proto/reasons.h"

namespace omos {

class Refusal : public Error {
 public:
  Refusal(Reason reason, const std::string& message, int number = 0)
      : Error(Status::unbuildable, message, number), reason_(reason) {}
  Reason reason() const { return reason_; }

 private:
  Reason reason_;
};

template <typename... Args>
[[noreturn]] void refuse(Reason reason, fmt::format_string<Args...> format, Args&&... args) {
  throw Refusal(reason, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace omos
