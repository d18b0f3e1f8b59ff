// Spells text for a terminal, JSON, SVG and Graphviz. A path may hold any bytes.
#pragma once

#include <json/value.h>

#include <string>
#include <string_view>

namespace omos {

// With control characters spelled out, so that a file's name cannot drive the terminal.
std::string printable(std::string_view text);

// What --json prints: indented ASCII that ends in a newline. A byte that is not part of UTF-8
// becomes one of \udc80 to \udcff, which no character is, so that a reader can get it back.
std::string json_document(const Json::Value& value);

// ASCII for SVG or Graphviz. The `special` characters, `&` and all beyond ASCII become references
// such as &#233;. What XML cannot hold is spelled out, as in \xe9.
std::string markup_text(std::string_view text, std::string_view special);

}  // namespace omos
