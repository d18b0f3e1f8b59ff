// String helpers for code that the loader shares. Nothing here throws, allocates or needs a
// relocation.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

namespace omos::bare {

using Text = std::string_view;

// For a text that is known to be followed by a NUL.
inline const char* c_string(Text text) { return text.begin(); }

// Unlike substr, these cannot throw.
constexpr Text before(Text text, size_t position) {
  return {text.data(), position < text.size() ? position : text.size()};
}
constexpr Text from(Text text, size_t position) {
  text.remove_prefix(position < text.size() ? position : text.size());
  return text;
}

// Removes the first piece and its separator from `text`, and returns that piece.
constexpr Text take_piece(Text& text, char separator) {
  const Text piece = before(text, text.find(separator));
  text = from(text, piece.size() + 1);
  return piece;
}

// `list` is separated by spaces. An array of pointers would need relocations.
constexpr bool is_listed(Text word, Text list) {
  while (!list.empty())
    if (take_piece(list, ' ') == word) return true;
  return false;
}

// Empty unless `entry` is NAME=VALUE.
constexpr Text value_in(Text entry, Text name) {
  return entry.starts_with(name) && from(entry, name.size()).starts_with('=')
             ? from(entry, name.size() + 1)
             : Text();
}

constexpr Text last_part(Text path) { return from(path, path.rfind('/') + 1); }
constexpr Text folder_part(Text path) {
  return before(path, path.rfind('/') + 1);
}  // with its slash

class Digits {
 public:
  [[gnu::noinline]] explicit Digits(uint64_t value, unsigned base = 10) {
    do digits_[--start_] = "0123456789abcdef"[value % base];
    while ((value /= base) != 0);
  }
  operator Text() const { return {digits_ + start_, sizeof digits_ - start_}; }

 private:
  char digits_[20];
  size_t start_ = sizeof digits_;
};

constexpr uint64_t number_in(Text digits) {
  uint64_t number = 0;
  for (const char digit : digits) number = number * 10 + (digit - '0');
  return number;
}

// Writes `text` and a NUL, and returns the address of the NUL.
inline char* append(char* end, Text text) {
  std::memcpy(end, text.data(), text.size());
  end[text.size()] = 0;
  return end + text.size();
}

}  // namespace omos::bare
