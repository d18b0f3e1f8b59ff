// Matches paths, by RE2 or fnmatch.
#include "server/daemon/config/path_pattern.h"

#include <fnmatch.h>
#include <re2/re2.h>

#include "base/error.h"
#include "base/escapes.h"

namespace omos {

PathPattern::PathPattern(std::string text) : text_(std::move(text)) {
  if (text_.empty()) throw Error(Status::failed, "an empty pattern would match every program");
  for (const char* sign : {", ", "\",", " *", "[\"", "['", "\u201c", "\u2018"})
    if (text_.find(sign) != std::string::npos)
      throw Error(
          Status::failed,
          fmt::format("bad pattern '{:.60}': it looks like a list, or has curly quotes; give "
                      "each pattern on its own, as in /cc1$",
                      printable(text_)));
  if (text_.starts_with('*') || text_.find("/*") != std::string::npos) return;
  expression_ = std::make_shared<const RE2>(text_, RE2::Quiet);
  if (!expression_->ok())
    throw Error(Status::failed,
                fmt::format("bad pattern '{:.60}': {:.80}; write a regular expression such as "
                            "'/g\\+\\+$', or a shell pattern that starts with *",
                            printable(text_), printable(expression_->error())));
}

bool PathPattern::matches(const std::string& path) const {
  return expression_ ? RE2::PartialMatch(path, *expression_)
                     : ::fnmatch(text_.c_str(), path.c_str(), 0) == 0;
}

}  // namespace omos
