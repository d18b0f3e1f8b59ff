// An operator's pattern over symbol names.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/blueprint/graph.h"

namespace re2 {
class RE2;
}

namespace omos::modules {

class Pattern {
 public:
  explicit Pattern(const Node& text);
  ~Pattern();

  bool matches(const std::string& name) const;
  // Throws unless `replacement` is a name whose \0 to \9 are groups of this pattern.
  void check_replacement(const Node& replacement) const;
  // `name` with its first match replaced; nothing if that would be longer than `max_size`.
  std::optional<std::string> replaced(std::string name, const std::string& replacement,
                                      size_t max_size) const;

 private:
  std::unique_ptr<re2::RE2> expression_;
};

}  // namespace omos::modules
