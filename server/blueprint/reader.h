// Reads a blueprint's text into s-expressions, and points at places in it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace omos {

constexpr size_t max_blueprint_size = 16 << 20;
constexpr size_t max_nesting = 1000;
constexpr size_t max_nodes = 1'000'000;

struct SourceText {
  SourceText(std::string path, std::string text);

  struct Position {
    size_t line = 1;
    size_t column = 1;
  };
  Position position_of(size_t offset) const;

  const std::string path;
  const std::string text;

 private:
  // Those of every 1024th byte, so that many messages do not each count from the start.
  static constexpr size_t stride = 1024;
  std::vector<Position> positions_;
};

struct Location {
  std::shared_ptr<const SourceText> source;  // null for a name on the command line
  size_t offset = 0;

  std::string describe() const;  // FILE:LINE:COLUMN
};

// The place and the cause, then the line with a caret, then the remedy.
std::string message_at(const Location& where, std::string_view cause, std::string_view remedy);
[[noreturn]] void fail_at(const Location& where, std::string_view cause, std::string_view remedy,
                          Status status = Status::unbuildable);

struct Form {
  enum class Kind { word, string, integer, list };

  Kind kind = Kind::list;
  std::string text;  // a word or integer as spelled; a string with its escapes replaced
  uint64_t number = 0;
  std::vector<Form> items;
  Location where;
};

// The top-level forms. A byte-order mark and a first line that opens with #! are skipped.
std::vector<Form> read_forms(std::string path, std::string_view text);

// The string literal that reads back as `text`.
std::string string_literal(std::string_view text);

}  // namespace omos
