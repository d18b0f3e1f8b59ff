// The window's file: a format line, a digest of the rest, then words and counted strings.
#include "server/place/window.h"

#include <sys/random.h>

#include <algorithm>

#include "base/digest.h"
#include "base/files.h"

namespace omos {
namespace {

constexpr std::string_view format_line = "omos placement 2\n";
constexpr size_t digest_size = 64;
constexpr size_t max_reservations = 16384;
constexpr size_t max_conflicts = 256;

Window draw_window() {
  uint64_t random = 0;
  if (::getrandom(&random, sizeof random, 0) != sizeof random) fail_errno("getrandom");
  const Address start =
      window_zone.start + align_down(random % (window_zone.size() - window_size), page_size);
  return {.start = start, .cursor = start};
}

Window parse_window(Bytes body) {
  uint64_t offset = 0;
  const auto take = [&](uint64_t size) {
    return slice(body, std::exchange(offset, offset + size), size);
  };
  const auto word = [&] { return load<uint64_t>(take(8)); };
  const auto text = [&] { return std::string(text_of(take(word()))); };

  Window window{.start = {word()}, .cursor = {word()}, .generation = word()};
  for (uint64_t count = word(); count > 0; --count)
    window.conflicts.push_back({text(), text(), {word()}, {word()}});
  while (offset < body.size()) {
    Reservation& reservation = window.reservations[text()];
    reservation.last_used = word();
    for (uint64_t count = word(); count > 0; --count) reservation.starts.push_back({word()});
  }
  return window;
}

uint64_t oldest_generation_kept(const Window& window) {
  if (window.reservations.size() <= max_reservations) return 0;
  std::vector<uint64_t> uses;
  uses.reserve(window.reservations.size());
  for (const auto& [key, reservation] : window.reservations) uses.push_back(reservation.last_used);
  const auto oldest = uses.end() - max_reservations;
  std::nth_element(uses.begin(), oldest, uses.end());
  return *oldest;
}

}  // namespace

void Window::record(const Conflict& conflict) {
  std::erase(conflicts, conflict);
  conflicts.push_back(conflict);
  if (conflicts.size() > max_conflicts) conflicts.erase(conflicts.begin());
}

Window read_window(const std::string& path) {
  try {
    const std::string content = read_file(path);
    const size_t header_size = format_line.size() + digest_size;
    if (!content.starts_with(format_line) || content.size() < header_size) return draw_window();
    const Bytes body = bytes_of(content).subspan(header_size);
    if (content.substr(format_line.size(), digest_size) != digest_of(body)) return draw_window();
    return parse_window(body);
  } catch (const Error&) {
    return draw_window();
  }
}

void write_window(const Window& window, const std::string& path) {
  std::string body;
  const auto add = [&](uint64_t word) { body += record_text(word); };
  const auto add_text = [&](const std::string& text) {
    add(text.size());
    body += text;
  };
  add(window.start.value);
  add(window.cursor.value);
  add(window.generation);
  add(window.conflicts.size());
  for (const Conflict& conflict : window.conflicts) {
    add_text(conflict.name);
    add_text(conflict.obstacle);
    add(conflict.wanted.value);
    add(conflict.given.value);
  }
  const uint64_t oldest = oldest_generation_kept(window);
  for (const auto& [key, reservation] : window.reservations) {
    if (reservation.last_used < oldest) continue;
    add_text(key);
    add(reservation.last_used);
    add(reservation.starts.size());
    for (const Address start : reservation.starts) add(start.value);
  }
  replace_file(path, std::string(format_line) + digest_of(body) + body);
}

}  // namespace omos
