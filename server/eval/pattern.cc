// Patterns, by RE2.
#include "server/eval/pattern.h"

#include <re2/re2.h>

#include <array>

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

std::optional<std::string> Pattern::replaced(std::string name, const std::string& replacement,
                                             size_t max_size) const {
  std::array<re2::StringPiece, 10> groups;
  if (!expression_->Match(name, 0, name.size(), RE2::UNANCHORED, groups.data(),
                          1 + RE2::MaxSubmatch(replacement)))
    return name;
  size_t size = name.size() - groups[0].size();
  for (size_t at = 0; at < replacement.size(); ++at) {
    const bool is_escape = replacement[at] == '\\';
    if (is_escape) ++at;
    const bool is_group = is_escape && replacement[at] != '\\';
    size += is_group ? groups.at(replacement[at] - '0').size() : 1;
  }
  if (size > max_size) return std::nullopt;
  RE2::Replace(&name, *expression_, replacement);
  return name;
}

}  // namespace omos::modules
