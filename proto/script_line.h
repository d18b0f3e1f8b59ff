// The `#!` line, and whether it makes its file a blueprint. The loader uses this too, so nothing
// here may throw, allocate or need a relocation.
#pragma once

#include "proto/bare_text.h"

namespace omos {

class ScriptLine {
 public:
  using Text = std::string_view;

  // `file` is a file's text, or its start. Unlike the kernel, this passes over a byte-order mark
  // and ends the line at a CR too: a blueprint means the same however it was saved.
  constexpr explicit ScriptLine(Text file) {
    if (file.starts_with(byte_order_mark)) file.remove_prefix(Text(byte_order_mark).size());
    is_present = file.starts_with("#!");
    if (!is_present) return;
    file.remove_prefix(2);
    argument = trimmed(up_to(file, "\r\n"));
    interpreter = take_word(argument);
  }

  constexpr bool uses_env() const { return bare::last_part(interpreter) == "env"; }

  // Whether the line hands its file to a program named omos, directly or through env. A link to the
  // loader, or a copy, can have any name: callers that can look at `interpreter` do so next.
  constexpr bool names_loader() const {
    if (!uses_env()) return bare::last_part(interpreter) == "omos";
    Text rest = argument;
    if (bare::last_part(take_env_command(rest)) != "omos") return false;
    while (rest.starts_with("--"))
      if (take_word(rest) == "--argv0") take_word(rest);
    return rest.empty();  // or the loader would run that word, with this file as an argument
  }

  // The NAME of `#!/usr/bin/omos NAME`, which stands in for the rest of the file; else empty.
  constexpr Text blueprint_name() const {
    return uses_env() || argument.starts_with("--") ? Text() : argument;
  }

  static constexpr char byte_order_mark[] = "\xef\xbb\xbf";

  bool is_present = false;
  Text interpreter;
  Text argument;  // all the rest of the line, which the kernel passes as one word

 private:
  static constexpr Text up_to(Text text, Text ends) {
    return bare::before(text, text.find_first_of(ends));
  }

  static constexpr Text trimmed(Text text) {
    while (text.starts_with(' ') || text.starts_with('\t')) text.remove_prefix(1);
    while (text.ends_with(' ') || text.ends_with('\t')) text.remove_suffix(1);
    return text;
  }

  static constexpr Text take_word(Text& text) {
    const Text word = up_to(text, " \t");
    text.remove_prefix(word.size());
    text = trimmed(text);
    return word;
  }

  // The first of env's words that is no option, option's value or NAME=VALUE.
  static constexpr Text take_env_command(Text& words) {
    if (words.starts_with("--split-string=")) words.remove_prefix(Text("--split-string=").size());
    if (words.starts_with("-S")) words.remove_prefix(2);
    for (words = trimmed(words);;) {
      const Text word = take_word(words);
      if (word == "-u" || word == "--unset" || word == "-C" || word == "--chdir")
        take_word(words);
      else if (!word.starts_with('-') && word.find('=') == Text::npos)
        return word;
    }
  }
};

}  // namespace omos
