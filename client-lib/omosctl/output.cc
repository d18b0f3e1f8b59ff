// How omosctl prints.
#include "client-lib/omosctl/output.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

namespace omos {

void warn(std::string_view message) { fmt::print(stderr, "omosctl: {}\n", message); }

std::string size_text(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto amount = static_cast<double>(bytes) / 1024;
  const char* unit = "KMGTPE";
  for (; amount >= 1024; amount /= 1024) ++unit;
  return fmt::format("{:.1f} {}iB", amount, *unit);
}

std::string duration_text(double seconds) {
  if (seconds < 120) return fmt::format("{:.0f} s", seconds);
  if (seconds < 7200) return fmt::format("{:.0f} min", seconds / 60);
  if (seconds < 172800) return fmt::format("{:.0f} h", seconds / 3600);
  return fmt::format("{:.0f} days", seconds / 86400);
}

std::string age_text(int64_t seconds_since_epoch) {
  const auto age = static_cast<double>(std::time(nullptr) - seconds_since_epoch);
  return duration_text(std::max(age, 0.0)) + " ago";
}

void TextTable::add(const std::vector<std::string>& cells) {
  std::vector<std::string>& row = rows_.emplace_back();
  for (const std::string& cell : cells) row.push_back(printable(cell));
}

void TextTable::print() const {
  std::vector<size_t> widths(alignments_.size());
  for (const auto& row : rows_)
    for (size_t i = 0; i < row.size(); ++i) widths.at(i) = std::max(widths.at(i), row[i].size());
  for (const auto& row : rows_) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      line += (alignments_[i] == 'r' ? padding + row[i] : row[i] + padding) + "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    fmt::print("{}\n", line);
  }
}

ProgressLine::ProgressLine(std::string_view subject) : subject_(printable(subject)) {}

ProgressLine::~ProgressLine() {
  if (line_open_) std::fputs("\r\033[K", stderr);
}

void ProgressLine::operator()(std::string_view stage) {
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
  const std::string line =
      fmt::format("building {}: {} ({:.1f} s)", subject_, printable(stage), elapsed.count());
  if (::isatty(STDERR_FILENO)) {
    fmt::print(stderr, "\r\033[K{}", line);
    line_open_ = true;
  } else if (elapsed.count() > 2) {
    warn(line);
  }
}

}  // namespace omos
