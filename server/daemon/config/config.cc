// Reads the configuration file: lines of `name = value`, and comments from `#`.
#include "server/daemon/config/config.h"

#include <sys/stat.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <cctype>
#include <optional>

#include "base/files.h"
#include "base/inputs.h"
#include "base/text.h"
#include "base/variables.h"
#include "proto/control.pb.h"
#include "proto/folders.h"
#include "proto/repeated_fields.h"
#include "server/daemon/config/quantity.h"

namespace omos {
namespace {

struct Setting {
  std::string_view name;
  uint64_t Config::* field;
  std::optional<Quantity> quantity;  // none for yes or no
  uint64_t least;
  const char* meaning;
};

// clang-format off
constexpr Setting settings[] = {
  {"disk-budget",        &Config::disk_budget,        Quantity::size,  0, "most that the cache folder holds"},
  {"memory-budget",      &Config::memory_budget,      Quantity::size,  0, "most that copies of regions and idle workers hold in memory"},
  {"rerandomize-after",  &Config::rerandomize_after,  Quantity::time,  0, "age at which addresses are drawn again; 0 is never"},
  {"idle-exit",          &Config::idle_exit,          Quantity::time,  0, "time without a request until the daemon exits; 0 is never"},
  {"relink-idle-exit",   &Config::relink_idle_exit,   Quantity::time,  0, "time without a launch until an edited program's worker exits; 0 is never"},
  {"build-time-limit",   &Config::build_time_limit,   Quantity::time,  1, "longest that one build may take"},
  {"build-memory-limit", &Config::build_memory_limit, Quantity::size,  1, "most memory for each process of a build"},
  {"max-builds",         &Config::max_builds,         Quantity::count, 1, "most builds at once that clients wait for"},
  {"max-connections",    &Config::max_connections,    Quantity::count, 1, "most open connections on each socket"},
  {"job-threshold",      &Config::job_threshold,      Quantity::count, 1, "launches under --children until a program gets an image"},
  {"log-size",           &Config::log_size,           Quantity::size,  1024, "most that the log and its predecessor hold"},
  {"rebuild-on-change",  &Config::rebuild_on_change,  std::nullopt,    0, "rebuild an image as soon as an input changes"},
};
// clang-format on

// The one setting that is a list of texts.
constexpr char except_name[] = "except";

constexpr uint64_t max_file_size = 1 << 20;

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

// Neither case nor the choice of `_` and `-` matters.
std::string folded(std::string_view text) {
  std::string result;
  for (const unsigned char c : text) result += c == '_' ? '-' : static_cast<char>(std::tolower(c));
  return result;
}

std::string variable_for(std::string_view name) {
  std::string result = "OMOS_";
  for (const unsigned char c : name) result += c == '-' ? '_' : static_cast<char>(std::toupper(c));
  return result;
}

uint64_t parse_flag(const std::string& text) {
  if (text == "yes" || text == "true" || text == "on" || text == "1") return 1;
  if (text == "no" || text == "false" || text == "off" || text == "0") return 0;
  fail("expected yes or no");
}

uint64_t parse_value(const Setting& setting, std::string_view spelled) {
  if (spelled.size() >= 2 && (spelled[0] == '"' || spelled[0] == '\'') &&
      spelled.back() == spelled[0])
    spelled = spelled.substr(1, spelled.size() - 2);
  const std::string text = folded(trimmed(spelled));
  if (!setting.quantity) return parse_flag(text);
  const bool is_time = setting.quantity == Quantity::time;
  if (text == "unlimited" || text == "infinite" || text == "infinity" ||
      (is_time && (text == "never" || text == "off" || text == "none" || text == "forever")))
    return is_time && setting.least == 0 ? 0 : most_of(*setting.quantity);
  const uint64_t value = parse_quantity(*setting.quantity, text);
  if (value < setting.least) fail("must be at least {}", setting.least);
  return value;
}

std::string spell_value(const Setting& setting, uint64_t value) {
  if (!setting.quantity) return value != 0 ? "yes" : "no";
  return value == most_of(*setting.quantity) ? "unlimited"
                                             : spell_quantity(*setting.quantity, value);
}

std::string_view without_comment(std::string_view text) {
  return trimmed(text.substr(0, text.find_first_of("#;")));
}

// A pattern may hold `#` and `;`, so after one they start a comment only behind a blank, and not
// within quotes.
std::string parse_pattern(std::string_view text) {
  if (text.starts_with('"') || text.starts_with('\'')) {
    const size_t end = text.find(text[0], 1);
    if (end == std::string_view::npos || !without_comment(text.substr(end + 1)).empty())
      fail("expected one pattern between two quotes; give each a line of its own");
    return std::string(text.substr(1, end - 1));
  }
  size_t end = text.find_first_of("#;");
  while (end != 0 && end < text.size() && std::isblank(static_cast<uint8_t>(text[end - 1])) == 0)
    end = text.find_first_of("#;", end + 1);
  return std::string(trimmed(text.substr(0, end)));
}

std::string spell_pattern(const std::string& text) {
  if (text.find_first_of(" \t#;\"'") == std::string::npos) return text;
  return fmt::format("{0}{1}{0}", text.find('\'') == std::string::npos ? '\'' : '"', text);
}

// Records the origin if `change` succeeds, and else the problem.
template <typename Change>
void apply_change(Config& config, std::string_view name, const std::string& origin, Change change) {
  try {
    change();
    config.origins[std::string(name)] = origin;
  } catch (const Error& error) {
    config.problems.push_back(fmt::format("{}: {}: {}", origin, name, error.what()));
  }
}

void assign(Config& config, const Setting& setting, std::string_view text,
            const std::string& origin) {
  apply_change(config, setting.name, origin,
               [&] { config.*setting.field = parse_value(setting, trimmed(text)); });
}

void read_line(Config& config, std::string_view whole_line, const std::string& origin) {
  const std::string_view line = without_comment(whole_line);
  if (line.empty()) return;
  const size_t equals = line.find('=');
  if (equals == std::string_view::npos) {
    config.problems.push_back(origin + ": expected NAME = VALUE");
    return;
  }
  const std::string name = folded(trimmed(line.substr(0, equals)));
  if (name == except_name)
    return apply_change(config, name, origin, [&] {
      config.except.emplace_back(
          parse_pattern(trimmed(whole_line.substr(whole_line.find('=') + 1))));
    });
  for (const Setting& setting : settings)
    if (setting.name == name) return assign(config, setting, line.substr(equals + 1), origin);
  config.problems.push_back(
      name == "socket" || name == "cache-dir"
          ? fmt::format("{}: {} is set only by the variable {}", origin, name, variable_for(name))
          : fmt::format("{}: no setting is called '{:.60}'; omosctl config lists them", origin,
                        name));
}

void read_config_file(Config& config) {
  const FileStamp stamp = stamp_of(config.file);
  if (!stamp.present() || S_ISCHR(stamp.mode)) return;  // /dev/null stands for no file
  if (!S_ISREG(stamp.mode) || stamp.size > max_file_size)
    fail("{}: not a regular file of at most 1 MiB", config.file);
  std::string content = read_file(config.file);
  if (content.find('\0') != std::string::npos)
    fail("{}: not UTF-8 text; save it as UTF-8", config.file);
  constexpr std::string_view no_break_space = "\xc2\xa0";
  boost::replace_all(content, no_break_space, "  ");
  std::string_view rest = without_byte_order_mark(content);
  for (int number = 1; !rest.empty(); ++number) {
    const size_t end = std::min(rest.find_first_of("\r\n"), rest.size());
    read_line(config, rest.substr(0, end), fmt::format("{}:{}", config.file, number));
    rest.remove_prefix(end);
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<size_t>(1, rest.size()));
  }
}

std::string config_path() {
  if (const std::string path = variable("OMOS_CONFIG"); !path.empty())
    return path.starts_with('/') ? path : path_from(real_path("."), path);
  const std::string folder = configuration_folder();
  return folder.empty() ? "" : path_from(folder, "omos/config");
}

control::ReportedSetting& add_setting(control::ConfigDescription& description,
                                      std::string_view name, const std::string& text,
                                      const std::string& origin, const char* meaning) {
  control::ReportedSetting& setting = *description.add_settings();
  setting.set_name(std::string(name));
  setting.set_text(text);
  setting.set_origin(origin);
  setting.set_meaning(meaning);
  return setting;
}

void add_path(control::ConfigDescription& description, std::string_view name,
              const std::string& path, const char* meaning) {
  const std::string source = variable_for(name);
  add_setting(description, name, path, variable(source).empty() ? "default" : source, meaning)
      .set_path(path);
}

std::string origin_of(const Config& config, std::string_view name) {
  const auto origin = config.origins.find(std::string(name));
  return origin != config.origins.end() ? origin->second : "default";
}

void add_patterns(control::ConfigDescription& description, const Config& config) {
  control::TextList patterns;
  std::vector<std::string> spelled;
  for (const PathPattern& pattern : config.except) {
    patterns.add_items(pattern.text());
    spelled.push_back(spell_pattern(pattern.text()));
  }
  *add_setting(description, except_name, join(spelled, " "), origin_of(config, except_name),
               "patterns for the programs that a job runs natively")
       .mutable_patterns() = patterns;
}

}  // namespace

Config load_config() {
  Config config;
  try {
    config.file = config_path();
    read_config_file(config);
  } catch (const Error& error) {
    config.problems.emplace_back(error.what());
  }
  for (const Setting& setting : settings) {
    const std::string source = variable_for(setting.name);
    if (const std::string value = variable(source); !value.empty())
      assign(config, setting, value, source);
  }
  const std::string source = variable_for(except_name);
  if (const std::string value = variable(source); !value.empty())
    apply_change(config, except_name, source, [&] {
      const std::vector<std::string> lines = split(value, "\n");
      config.except = std::vector<PathPattern>(lines.begin(), lines.end());
    });
  return config;
}

control::ConfigDescription describe_config(const Config& config) {
  control::ConfigDescription description;
  description.set_file(config.file);
  assign_all(*description.mutable_problems(), config.problems);
  for (const Setting& setting : settings) {
    const uint64_t value = config.*setting.field;
    control::ReportedSetting& reported =
        add_setting(description, setting.name, spell_value(setting, value),
                    origin_of(config, setting.name), setting.meaning);
    if (setting.quantity)
      reported.set_number(value);
    else
      reported.set_flag(value != 0);
  }
  add_patterns(description, config);
  add_path(description, "socket", launch_socket_path(),
           "the daemon's socket; set only by variable");
  add_path(description, "cache-dir", cache_folder(), "the cache folder; set only by variable");
  return description;
}

}  // namespace omos
