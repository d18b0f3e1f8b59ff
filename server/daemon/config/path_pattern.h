// A pattern of `--except`, or of the setting `except`.
#pragma once

#include <memory>
#include <string>

namespace re2 {
class RE2;
}

namespace omos {

// A regular expression, which is searched for in a path: "/cc1(plus)?$". None has a use for `*` at
// its start or behind a slash, so such a text is a shell pattern for the whole path, whose `*`
// crosses slashes: "*/cc1*".
class PathPattern {
 public:
  // Throws an Error that quotes the text, and says what is wrong with it.
  explicit PathPattern(std::string text);

  bool matches(const std::string& path) const;
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::shared_ptr<const re2::RE2> expression_;  // null for a shell pattern
};

// Throws as the constructor does.
inline void check_path_pattern(const std::string& text) { const PathPattern checked(text); }

}  // namespace omos
