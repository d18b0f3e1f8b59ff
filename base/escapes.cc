// Spells text for JSON, SVG and Graphviz.
#include "base/escapes.h"

#include <fmt/core.h>

#include <boost/nowide/utf/utf.hpp>
#include <vector>

#include "base/json.h"

namespace omos {
namespace {

namespace utf = boost::nowide::utf;

constexpr utf::code_point stray_byte_base = 0xdc00;

// A byte that is not part of UTF-8 becomes stray_byte_base plus its value.
std::vector<utf::code_point> characters_of(std::string_view text) {
  std::vector<utf::code_point> characters;
  for (const char* next = text.begin(); next != text.end();) {
    const char* const start = next;
    characters.push_back(utf::utf_traits<char>::decode(next, text.end()));
    if (utf::is_valid_codepoint(characters.back())) continue;
    characters.back() = stray_byte_base + static_cast<unsigned char>(*start);
    next = start + 1;
  }
  return characters;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  for (const unsigned char byte : text) {
    if (byte < 0x20 || byte == 0x7f)
      result += fmt::format("\\x{:02x}", byte);
    else
      result += static_cast<char>(byte);
  }
  return result;
}

std::string json_document(const Json::Value& value) {
  std::string document;
  for (const utf::code_point character : characters_of(json_text(value, "  "))) {
    if (character < 0x80) {
      document += static_cast<char>(character);
      continue;
    }
    std::u16string units;
    utf::utf_traits<char16_t>::encode(character, std::back_inserter(units));
    for (const uint16_t unit : units) document += fmt::format("\\u{:04x}", unit);
  }
  return document + '\n';
}

std::string markup_text(std::string_view text, std::string_view special) {
  std::string result;
  for (const utf::code_point character : characters_of(text)) {
    const auto letter = static_cast<char>(character);
    if (character < 0x20 || character == 0x7f || !utf::is_valid_codepoint(character))
      result += fmt::format("\\x{:02x}", character & 0xff);
    else if (character == 0xfffe || character == 0xffff)
      result += fmt::format("\\u{:04x}", character);
    else if (character > 0x7f || letter == '&' || special.find(letter) != std::string_view::npos)
      result += fmt::format("&#{};", character);
    else
      result += letter;
  }
  return result;
}

}  // namespace omos
