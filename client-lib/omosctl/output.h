// How omosctl prints: JSON, tables, sizes, messages and progress.
#pragma once

#include <json/value.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace omos {

void print_json(const Json::Value& value);
void warn(std::string_view message);

// With control characters spelled out, so that a file's name cannot drive the terminal.
std::string printable(std::string_view text);
std::string size_text(uint64_t bytes);
std::string size_text(const Json::Value& bytes);
std::string duration_text(double seconds);
std::string age_text(const Json::Value& seconds_since_epoch);

class Table {
 public:
  // One letter a column: 'l' or 'r', for its alignment.
  explicit Table(std::string_view alignments) : alignments_(alignments) {}
  void add(const std::vector<std::string>& cells);
  void print() const;

 private:
  std::string alignments_;
  std::vector<std::vector<std::string>> rows_;
};

// Tells standard error of a build's stages: in one line on a terminal, and elsewhere only once the
// build has proved long.
class Progress {
 public:
  explicit Progress(std::string_view subject);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();
  void operator()(std::string_view stage);

 private:
  std::string subject_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  bool line_open_ = false;
};

}  // namespace omos
