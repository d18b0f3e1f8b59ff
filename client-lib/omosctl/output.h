// How omosctl prints: JSON, tables, sizes, messages and progress.
#pragma once

#include <fmt/core.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/escapes.h"

namespace omos {

// The caller includes the message's proto/NAME.json.h.
template <typename Message>
void print_json(const Message& message) {
  fmt::print("{}", json_document(to_json(message)));
}

// Prints the message as JSON, or else the sentence that sums it up.
template <typename Message>
void print_either(bool json, const Message& message, std::string_view sentence) {
  if (json)
    print_json(message);
  else
    fmt::print("{}\n", sentence);
}

void warn(std::string_view message);

std::string size_text(uint64_t bytes);
std::string duration_text(double seconds);
std::string age_text(int64_t seconds_since_epoch);

class TextTable {
 public:
  // One letter a column: 'l' or 'r', for its alignment.
  explicit TextTable(std::string_view alignments) : alignments_(alignments) {}
  void add(const std::vector<std::string>& cells);
  void print() const;

 private:
  std::string alignments_;
  std::vector<std::vector<std::string>> rows_;
};

// Tells standard error of a build's stages: in one line on a terminal, and elsewhere only once the
// build has proved long.
class ProgressLine {
 public:
  explicit ProgressLine(std::string_view subject);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();
  void operator()(std::string_view stage);

 private:
  std::string subject_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  bool line_open_ = false;
};

}  // namespace omos
