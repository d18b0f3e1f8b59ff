// The commands that start, stop and describe the daemon.
#include <algorithm>

#include "base/files.h"
#include "base/text.h"
#include "client-lib/control/client.h"
#include "client-lib/omosctl/command.h"
#include "client-lib/omosctl/output.h"
#include "proto/omosctl.json.h"
#include "proto/repeated_fields.h"
#include "server/daemon/config/config.h"

namespace omos {
namespace {

// Starts no daemon. Nothing if none runs, or if the one that ran was of another version, since the
// question has then made it leave.
template <typename Message>
std::optional<Message> ask_running_daemon(Message (ControlClient::*question)()) {
  try {
    std::optional<ControlClient> client = ControlClient::connect();
    return client ? std::optional((*client.*question)()) : std::nullopt;
  } catch (const DaemonOfOtherVersion&) {
    warn("the daemon was of another version, and has left");
    return std::nullopt;
  }
}

control::AbsentDaemon absent_daemon() {
  control::AbsentDaemon reply;
  reply.set_socket(launch_socket_path());
  return reply;
}

void print_setting(const CommandCall& call) {
  const control::ConfigDescription config = describe_config(load_config());
  for (const control::ReportedSetting& setting : config.settings())
    if (setting.name() == call.operands[0])
      return print_either(call.json(), setting, setting.text());
  throw Error(Status::failed, fmt::format("no setting '{}'; 'omosctl config' lists them",
                                          printable(call.operands[0])));
}

// The running daemon took its settings from its own variables, which may not be this process's.
void warn_of_differences(const control::ConfigDescription& running,
                         const control::ConfigDescription& here) {
  for (const std::string& problem : running.problems())
    if (std::count(here.problems().begin(), here.problems().end(), problem) == 0)
      warn("the running daemon ignores " + printable(problem));
  for (const control::ReportedSetting& setting : here.settings())
    for (const control::ReportedSetting& in_use : running.settings())
      if (setting.name() == in_use.name() && setting.text() != in_use.text())
        warn(fmt::format("after 'omosctl stop', a daemon started from here would have {} = {}",
                         setting.name(), printable(setting.text())));
}

}  // namespace

int status_command(const CommandCall& call) {
  const std::optional<control::DaemonStatus> status = ask_running_daemon(&ControlClient::status);
  if (!status) {
    print_either(call.json(), absent_daemon(), "no daemon runs; the next launch starts one");
    return 1;
  }
  if (call.json()) return print_json(*status), 0;
  TextTable table("ll");
  const auto add = [&](const char* name, const auto& value) {
    if (const std::string text = fmt::format("{}", value); !text.empty()) table.add({name, text});
  };
  add("pid", status->pid());
  add("version", status->version());
  add("socket", status->socket());
  add("cache", status->cache());
  add("cache problem", status->cache_problem());
  add("log", status->log());
  add("images", status->images());
  if (status->quick_images() != 0) add("quick images", status->quick_images());
  add("huge pages", word_for(status->huge_pages()));
  add("connections", status->connections());
  add("builds running", status->builds_running());
  add("builds queued", status->builds_queued());
  add("uptime", duration_text(static_cast<double>(status->uptime_seconds())));
  table.print();
  return 0;
}

int start_command(const CommandCall& call) {
  const control::DaemonStatus status = ControlClient::connect_or_start().status();
  print_either(call.json(), status, fmt::format("the daemon runs as process {}", status.pid()));
  return 0;
}

int stop_command(const CommandCall& call) {
  std::optional<ControlClient> client = ControlClient::connect();
  control::AbsentDaemon reply = absent_daemon();
  if (client) reply.set_stopped_pid(client->stop());
  print_either(call.json(), reply, client ? "the daemon has stopped" : "no daemon runs");
  return 0;
}

int log_command(const CommandCall& call) {
  const std::string path = log_path(launch_socket_path());
  std::vector<std::string> lines = split(exists(path) ? read_file(path) : "", "\n");
  const auto wanted = static_cast<size_t>(call.count("--lines", std::numeric_limits<int>::max()));
  lines.erase(lines.begin(), lines.end() - static_cast<ptrdiff_t>(std::min(wanted, lines.size())));
  if (call.json()) {
    control::LogLines reply;
    reply.set_path(path);
    assign_all(*reply.mutable_lines(), lines);
    print_json(reply);
  } else {
    for (const std::string& line : lines) fmt::print("{}\n", printable(line));
  }
  return 0;
}

int config_command(const CommandCall& call) {
  if (!call.operands.empty()) return print_setting(call), 0;
  const control::ConfigDescription here = describe_config(load_config());
  const control::ConfigDescription config =
      ask_running_daemon(&ControlClient::config).value_or(here);
  warn_of_differences(config, here);
  if (call.json()) return print_json(config), 0;
  TextTable table("lll");
  table.add({"SETTING", "VALUE", "FROM"});
  for (const control::ReportedSetting& setting : config.settings())
    table.add({setting.name(), setting.text(), setting.origin()});
  table.print();
  fmt::print("\nconfiguration file: {}\n", printable(config.file()));
  return 0;
}

}  // namespace omos
