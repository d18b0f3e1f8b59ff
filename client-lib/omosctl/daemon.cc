// The commands that look after the daemon and its cache.
#include <algorithm>
#include <set>

#include "base/files.h"
#include "base/text.h"
#include "client-lib/control/client.h"
#include "client-lib/omosctl/images.h"
#include "client-lib/omosctl/output.h"
#include "client-lib/omosctl/programs.h"
#include "server/daemon/config/config.h"

namespace omos {
namespace {

// Prints the reply, or the sentence that sums it up.
int report(const Invocation& call, const Json::Value& reply, std::string_view sentence) {
  if (call.json())
    print_json(reply);
  else
    fmt::print("{}\n", sentence);
  return 0;
}

// An operand that names no file may be an image's id, or a file that has gone.
std::vector<std::string> files_or_ids(const Invocation& call) {
  std::vector<std::string> files;
  for (const std::string& operand : call.operands) {
    const bool is_path = operand.find('/') != std::string::npos;
    if (exists(operand) || (!is_path && !programs_on_path(operand).empty()))
      files.push_back(file_of(call, operand));
    else
      files.push_back(is_path ? absolute_path(operand) : operand);
  }
  return files;
}

std::string evicted_text(const Json::Value& reply) {
  return fmt::format("images dropped: {}; freed: {}", reply["evicted"].asUInt64(),
                     size_text(reply["freed_bytes"]));
}

Json::Value no_daemon() {
  Json::Value reply;
  reply["running"] = false;
  reply["pid"] = Json::nullValue;
  reply["socket"] = launch_socket_path();
  return reply;
}

int print_setting(const Invocation& call) {
  const Json::Value config = describe_config(load_config());
  for (const Json::Value& setting : config["settings"])
    if (setting["name"] == call.operands[0])
      return report(call, setting, setting["text"].asString());
  throw Error(Status::failed, fmt::format("no setting '{}'; 'omosctl config' lists them",
                                          printable(call.operands[0])));
}

}  // namespace

int stats_command(const Invocation& call) {
  const Json::Value stats = ControlClient::connect_or_start().stats();
  if (call.json()) return print_json(stats), 0;
  Table table("lrl");
  for (const char* name : {"images", "refusals", "hits", "misses", "builds", "failed_builds",
                           "discarded_builds", "evictions", "fallbacks"})
    table.add({join(split(name, "_"), " "), stats[name].asString()});
  const Json::Value& reasons = stats["fallbacks_by_reason"];
  for (const std::string& reason : reasons.getMemberNames())
    table.add({"  " + reason, reasons[reason].asString()});
  table.add({"disk", size_text(stats["disk_bytes"]), "of " + size_text(stats["disk_budget"])});
  table.add(
      {"memory", size_text(stats["memory_bytes"]), "of " + size_text(stats["memory_budget"])});
  table.print();
  return 0;
}

int evict_command(const Invocation& call) {
  if (call.has("--all") != call.operands.empty())
    throw Error(Status::failed, "evict: expected either files or --all");
  ControlClient client = ControlClient::connect_or_start();
  const Json::Value reply =
      call.has("--all") ? client.evict_all() : client.evict(files_or_ids(call));
  for (const Json::Value& file : reply["unknown"])
    warn(printable(file.asString()) + " has no image");
  report(call, reply, evicted_text(reply));
  return reply["unknown"].empty() ? 0 : 1;
}

int pin_command(const Invocation& call) {
  ControlClient client = ControlClient::connect_or_start();
  const Json::Value reply =
      call.command == "pin" ? client.pin(files_or_ids(call)) : client.unpin(files_or_ids(call));
  if (call.json()) return print_json(reply), 0;
  for (const Json::Value& file : reply["pinned"]) fmt::print("{}\n", printable(file.asString()));
  return 0;
}

int gc_command(const Invocation& call) {
  const Json::Value reply = ControlClient::connect_or_start().collect_garbage();
  return report(call, reply, evicted_text(reply) + "; held: " + size_text(reply["disk_bytes"]));
}

int verify_command(const Invocation& call) {
  const Json::Value reply = ControlClient::connect_or_start().verify();
  for (const Json::Value& region : reply["damaged"])
    warn(printable(region["path"].asString()) + ": " + region["problem"].asString());
  return report(call, reply,
                fmt::format("regions checked: {}; damaged: {}; images dropped: {}",
                            reply["regions"].asUInt64(), reply["damaged"].size(),
                            reply["evicted"].asUInt64()));
}

int rerandomize_command(const Invocation& call) {
  const Json::Value reply = ControlClient::connect_or_start().rerandomize();
  return report(
      call, reply,
      fmt::format("new images get new addresses; images dropped: {}", reply["evicted"].asUInt64()));
}

int status_command(const Invocation& call) {
  std::optional<ControlClient> client = ControlClient::connect();
  if (!client) {
    report(call, no_daemon(), "no daemon runs; the next launch starts one");
    return 1;
  }
  Json::Value status = client->status();
  status["running"] = true;
  if (call.json()) return print_json(status), 0;
  Table table("ll");
  for (const char* name : {"pid", "version", "socket", "cache", "cache_problem", "log", "images",
                           "huge_pages", "connections", "builds_running", "builds_queued"})
    if (const std::string value = status[name].asString(); !value.empty())
      table.add({join(split(name, "_"), " "), value});
  table.add({"uptime", duration_text(status["uptime_seconds"].asDouble())});
  table.print();
  return 0;
}

int start_command(const Invocation& call) {
  Json::Value status = ControlClient::connect_or_start().status();
  status["running"] = true;
  return report(call, status, fmt::format("the daemon runs as process {}", status["pid"].asInt()));
}

int stop_command(const Invocation& call) {
  std::optional<ControlClient> client = ControlClient::connect();
  Json::Value reply = no_daemon();
  if (client) reply["pid"] = client->stop()["pid"];
  return report(call, reply, client ? "the daemon has stopped" : "no daemon runs");
}

int log_command(const Invocation& call) {
  const std::string path = log_path(launch_socket_path());
  std::vector<std::string> lines = split(exists(path) ? read_file(path) : "", "\n");
  const auto wanted = static_cast<size_t>(call.count("--lines", std::numeric_limits<int>::max()));
  lines.erase(lines.begin(), lines.end() - static_cast<ptrdiff_t>(std::min(wanted, lines.size())));
  Json::Value reply;
  reply["path"] = path;
  reply["lines"] = Json::arrayValue;
  for (const std::string& line : lines) {
    if (call.json())
      reply["lines"].append(line);
    else
      fmt::print("{}\n", printable(line));
  }
  if (call.json()) print_json(reply);
  return 0;
}

int config_command(const Invocation& call) {
  if (!call.operands.empty()) return print_setting(call);
  std::optional<ControlClient> client = ControlClient::connect();
  const Json::Value next = describe_config(load_config());
  const Json::Value config = client ? client->config() : next;
  const std::set<Json::Value> reported(next["problems"].begin(), next["problems"].end());
  for (const Json::Value& problem : config["problems"])
    if (!reported.contains(problem))
      warn("the running daemon ignores " + printable(problem.asString()));
  for (Json::ArrayIndex i = 0; i < config["settings"].size(); ++i) {
    const Json::Value& setting = next["settings"][i];
    if (setting["text"] != config["settings"][i]["text"])
      warn(fmt::format("after 'omosctl stop', a daemon started from here would have {} = {}",
                       setting["name"].asString(), printable(setting["text"].asString())));
  }
  if (call.json()) return print_json(config), 0;
  Table table("lll");
  table.add({"SETTING", "VALUE", "FROM"});
  for (const Json::Value& setting : config["settings"])
    table.add(
        {setting["name"].asString(), setting["text"].asString(), setting["origin"].asString()});
  table.print();
  fmt::print("\nconfiguration file: {}\n", printable(config["file"].asString()));
  return 0;
}

}  // namespace omos
