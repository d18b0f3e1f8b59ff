// The commands that build, list and describe images.
#include "client-lib/omosctl/images.h"

#include <map>

#include "base/files.h"
#include "base/text.h"
#include "client-lib/control/client.h"
#include "client-lib/omosctl/output.h"
#include "client-lib/omosctl/programs.h"
#include "client-lib/omosctl/with.h"

namespace omos {
namespace {

std::string joined(const Json::Value& texts, std::string_view separator) {
  std::vector<std::string> pieces;
  for (const Json::Value& text : texts) pieces.push_back(text.asString());
  return join(pieces, separator);
}

void print_modules(const Json::Value& modules) {
  Table table("rrl");
  table.add({"SIZE", "HUGE", "MODULE"});
  for (const Json::Value& module : modules) {
    const uint64_t huge = module["huge_bytes"].asUInt64();
    table.add({size_text(module["size"]), huge ? size_text(huge) : "-", module["path"].asString()});
  }
  table.print();
  for (const Json::Value& module : modules) {
    const Json::Value& left_out = module["left_out"];
    for (const std::string& pass : left_out.getMemberNames())
      fmt::print("{} leaves out {}: {}\n", pass, printable(name_of(module["path"].asString())),
                 printable(left_out[pass].asString()));
  }
}

void print_totals(const Json::Value& report) {
  const Json::Value& cache = report["cache"];
  const uint64_t code = report["code_bytes"].asUInt64();
  const uint64_t huge = report["huge_code_bytes"].asUInt64();
  Table table("ll");
  table.add({"executable", report["executable"].asString()});
  table.add({"image",
             fmt::format("{}, {} in {} regions, built in {:.1f} s, {} hits", cache["id"].asString(),
                         size_text(cache["bytes"]), cache["regions"].asUInt64(),
                         cache["build_seconds"].asDouble(), cache["hits"].asUInt64())});
  table.add({"launch",
             fmt::format("{} modules in {} mappings, {} words repaired", report["modules"].size(),
                         report["mappings"].size(), report["fixups"].asUInt64())});
  table.add({"passes", joined(report["passes"], ", ")});
  table.add({"code", fmt::format("{}, {}% laid out for huge pages", size_text(code),
                                 code ? huge * 100 / code : 0)});
  std::map<std::string, uint64_t> totals;
  for (const Json::Value& module : report["modules"])
    for (const std::string& name : module["counts"].getMemberNames())
      totals[name] += module["counts"][name].asUInt64();
  for (const auto& [name, total] : totals)
    table.add({join(split(name, "_"), " "), std::to_string(total)});
  table.print();
}

// What follows a verdict: the reason, the message and the changed file, where there are any.
std::string cause_text(const Json::Value& verdict) {
  std::string text;
  if (const std::string reason = verdict["reason"].asString(); !reason.empty())
    text += " (" + reason + ")";
  if (const std::string message = verdict["message"].asString(); !message.empty())
    text += ": " + message;
  if (const std::string input = verdict["changed_input"].asString(); !input.empty())
    text += "; changed: " + printable(input);
  return text;
}

}  // namespace

std::string file_of(const Invocation& call, const std::string& operand) {
  return file_with(find_file(operand), call.blueprints());
}

Json::Value build_reply(const std::string& file) {
  Json::Value reply;
  {
    Progress progress(name_of(file));
    reply =
        ControlClient::connect_or_start().build(LaunchSettings::current(file), std::ref(progress));
  }
  for (const Json::Value& warning : reply["warnings"]) warn(warning.asString());
  return reply;
}

Json::Value image_report(const std::string& file) {
  Progress progress(name_of(file));
  return ControlClient::connect_or_start().show(LaunchSettings::current(file), std::ref(progress));
}

int build_command(const Invocation& call) {
  Json::Value builds(Json::arrayValue);
  int status = 0;
  for (const std::string& operand : call.operands) {
    Json::Value reply;
    try {
      reply = build_reply(file_of(call, operand));
    } catch (const Error& error) {
      reply["file"] = operand;
      reply["state"] = "refused";
      reply["message"] = error.what();
      reply["status"] = static_cast<int>(error.status());
    }
    builds.append(reply);
    const Json::Value& image = reply["image"];
    if (reply["state"] != "image") {
      warn(reply["message"].asString());
      status = reply["status"].asInt();
    } else if (!call.json()) {
      fmt::print("{}: {}, {}\n", printable(operand), size_text(image["bytes"]),
                 reply["cached"].asBool()
                     ? "already built"
                     : fmt::format("built in {:.1f} s", image["build_seconds"].asDouble()));
    }
  }
  Json::Value result;
  result["builds"] = builds;
  if (call.json()) print_json(result);
  return status;
}

int ls_command(const Invocation& call) {
  const Json::Value list = ControlClient::connect_or_start().list();
  if (call.json()) return print_json(list), 0;
  Table table("lrrrll");
  table.add({"ID", "SIZE", "HITS", "USED", "STATE", "FILE"});
  for (const Json::Value& image : list["images"]) {
    std::string state = image[image["state"] == "image" ? "state" : "reason"].asString();
    if (image["pinned"].asBool()) state += ", pinned";
    table.add({image["id"].asString(), size_text(image["bytes"]), image["hits"].asString(),
               age_text(image["used_at"]), state,
               image["file"].asString() + "  " + joined(image["variables"], " ")});
  }
  table.print();
  return 0;
}

int show_command(const Invocation& call) {
  const Json::Value report = image_report(file_of(call, call.operands[0]));
  for (const Json::Value& warning : report["cache"]["warnings"]) warn(warning.asString());
  if (call.json()) return print_json(report), 0;
  print_modules(report["modules"]);
  fmt::print("\n");
  print_totals(report);
  return 0;
}

int explain_command(const Invocation& call) {
  if (call.operands.size() == 2) return tool_command(call);
  const Json::Value reply = ControlClient::connect_or_start().explain(
      LaunchSettings::current(file_of(call, call.operands[0])));
  if (call.json()) return print_json(reply), 0;
  fmt::print("file:         {}\n", printable(reply["file"].asString()));
  const Json::Value& last = reply["last_launch"];
  if (last.isNull())
    fmt::print("last launch:  none since the daemon started\n");
  else
    fmt::print("last launch:  {}, {}{}\n", last["outcome"].asString(), age_text(last["at"]),
               cause_text(last));
  fmt::print("image now:    {}{}\n", reply["state"].asString(), cause_text(reply));
  return 0;
}

}  // namespace omos
