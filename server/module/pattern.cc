// Patterns, by RE2.
#include "server/module/pattern.h"

#include <re2/re2.h>

namespace omos::modules {

Pattern::Pattern(const Node& text) : expression_(std::make_unique<RE2>(text.text, RE2::Quiet)) {
  if (!expression_->ok())
    fail_at(text.where, "bad pattern: " + expression_->error(),
            "patterns are RE2 regular expressions, such as \"^SSL_.*\"");
}

Pattern::~Pattern() = default;

bool Pattern::matches(const std::string& name) const {
  return RE2::PartialMatch(name, *expression_);
}

void Pattern::check_replacement(const Node& replacement) const {
  std::string problem;
  if (!expression_->CheckRewriteString(replacement.text, &problem))
    fail_at(replacement.where, "bad new name: " + problem,
            "\\0 stands for the match, and \\1 to \\9 for the pattern's groups");
}

std::string Pattern::replaced(std::string name, const std::string& replacement) const {
  RE2::Replace(&name, *expression_, replacement);
  return name;
}

}  // namespace omos::modules
