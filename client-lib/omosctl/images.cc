// The commands that build, list and describe images.
#include "client-lib/omosctl/images.h"

#include <algorithm>
#include <map>

#include "base/files.h"
#include "base/text.h"
#include "client-lib/control/client.h"
#include "client-lib/omosctl/output.h"
#include "client-lib/omosctl/programs.h"
#include "client-lib/omosctl/with.h"
#include "proto/omosctl.json.h"
#include "proto/repeated_fields.h"

namespace omos {
namespace {

void print_modules(const control::AddressMap& map) {
  TextTable table("rrl");
  table.add({"SIZE", "HUGE", "MODULE"});
  for (const control::ReportedModule& module : map.modules()) {
    const uint64_t huge = module.huge_bytes();
    table.add({size_text(module.size()), huge ? size_text(huge) : "-", module.path()});
  }
  table.print();
  for (const control::ReportedModule& module : map.modules())
    for (const control::NamedText& pass : module.left_out())
      fmt::print("{} leaves out {}: {}\n", printable(pass.key()), printable(name_of(module.path())),
                 printable(pass.value()));
}

void print_plugins(const google::protobuf::RepeatedPtrField<control::ReportedPlugin>& plugins) {
  if (plugins.empty()) return;
  TextTable table("rrll");
  table.add({"BOUND", "HUGE", "PLUGIN", "STATE"});
  for (const control::ReportedPlugin& plugin : plugins) {
    std::string bound = "-";
    std::string state = plugin.prelinked() ? "prelinked" : "left to ld.so: " + plugin.reason();
    for (const control::NamedCount& count : plugin.counts()) {
      if (count.key() == "symbols_bound") bound = std::to_string(count.value());
      if (count.key() == "calls_direct") state += fmt::format(", {} calls direct", count.value());
    }
    for (const control::NamedText& pass : plugin.left_out())
      state += fmt::format("; no {}: {}", pass.key(), pass.value());
    table.add(
        {bound, plugin.huge_bytes() ? size_text(plugin.huge_bytes()) : "-", plugin.path(), state});
  }
  fmt::print("\n");
  table.print();
}

void print_totals(const control::ImageReport& report, const control::EntrySummary& entry) {
  const control::AddressMap& map = report.map();
  const uint64_t code = report.code_bytes();
  TextTable table("ll");
  table.add({"executable", map.executable()});
  table.add({"image", fmt::format("{}, {} in {} regions, built in {:.1f} s, {} hits", entry.id(),
                                  size_text(entry.bytes()), entry.regions(), entry.build_seconds(),
                                  entry.hits())});
  table.add({"launch", fmt::format("{} modules in {} mappings, {} words repaired",
                                   map.modules_size(), map.mappings_size(), report.fixups())});
  if (const std::string& why = report.why_kernel_executes(); !why.empty())
    table.add({"exec", why + ", so the kernel executes the program"});
  table.add({"passes", join(texts_of(report.passes()), ", ")});
  table.add({"code", fmt::format("{}, {}% laid out for huge pages", size_text(code),
                                 code ? report.huge_code_bytes() * 100 / code : 0)});
  std::map<std::string, uint64_t> totals;
  for (const control::ReportedModule& module : map.modules())
    for (const control::NamedCount& count : module.counts()) totals[count.key()] += count.value();
  for (const auto& [name, total] : totals)
    table.add({join(split(name, "_"), " "), std::to_string(total)});
  table.print();
}

// The reason, the message and the changed file of a launch or an explanation, where it has them.
template <typename Message>
std::string cause_text(const Message& cause) {
  std::string text;
  if (!cause.reason().empty()) text += " (" + cause.reason() + ")";
  if (!cause.message().empty()) text += ": " + cause.message();
  if (!cause.changed_input().empty()) text += "; changed: " + printable(cause.changed_input());
  return text;
}

}  // namespace

std::string file_of(const CommandCall& call, const std::string& operand) {
  return file_with(find_file(operand), call.blueprints());
}

control::BuildReport request_build(const std::string& file, Tier tier) {
  control::BuildReport reply;
  {
    ProgressLine progress(name_of(file));
    reply = ControlClient::connect_or_start().build(LaunchSettings::current(file),
                                                    std::ref(progress), tier);
  }
  for (const std::string& warning : reply.details().warnings()) warn(warning);
  return reply;
}

control::ImageDescription request_description(const std::string& file) {
  ProgressLine progress(name_of(file));
  return ControlClient::connect_or_start().show(LaunchSettings::current(file), std::ref(progress));
}

void throw_refusal(const control::ReportedRefusal& refusal) {
  throw Error(static_cast<Status>(refusal.status()), refusal.message());
}

int build_command(const CommandCall& call) {
  control::BuildReports reports;
  int status = 0;
  for (const std::string& operand : call.operands) {
    control::BuildReport& reply = *reports.add_builds();
    try {
      reply = request_build(file_of(call, operand));
    } catch (const Error& error) {
      reply.set_file(operand);
      reply.set_state(control::ENTRY_REFUSED);
      reply.mutable_refusal()->set_message(error.what());
      reply.mutable_refusal()->set_status(static_cast<int>(error.status()));
    }
    const control::EntrySummary& image = reply.details().image();
    if (reply.has_refusal()) {
      warn(reply.refusal().message());
      status = reply.refusal().status();
    } else if (!call.json()) {
      fmt::print("{}: {}, {}\n", printable(operand), size_text(image.bytes()),
                 reply.details().cached()
                     ? "already built"
                     : fmt::format("built in {:.1f} s", image.build_seconds()));
    }
  }
  if (call.json()) print_json(reports);
  return status;
}

int ls_command(const CommandCall& call) {
  const control::ImageList list = ControlClient::connect_or_start().list();
  if (call.json()) return print_json(list), 0;
  TextTable table("lrrrll");
  table.add({"ID", "SIZE", "HITS", "USED", "STATE", "FILE"});
  for (const control::EntrySummary& image : list.images()) {
    std::string state = image.state() == control::ENTRY_IMAGE ? "image" : image.reason();
    if (image.quick()) state += ", quick";
    if (image.pinned()) state += ", pinned";
    table.add({image.id(), size_text(image.bytes()), std::to_string(image.hits()),
               age_text(image.used_at()), state,
               image.file() + "  " + join(texts_of(image.variables()), " ")});
  }
  for (const control::EntrySummary& set : list.plugin_sets())
    table.add({set.id(), size_text(set.bytes()), std::to_string(set.hits()),
               age_text(set.used_at()), set.pinned() ? "plugins, pinned" : "plugins", set.file()});
  table.print();
  return 0;
}

int show_command(const CommandCall& call) {
  const control::ImageDescription image = request_description(file_of(call, call.operands[0]));
  for (const std::string& warning : image.cache().warnings()) warn(warning);
  if (call.json()) return print_json(image), 0;
  print_modules(image.report().map());
  print_plugins(image.plugins());
  fmt::print("\n");
  print_totals(image.report(), image.cache().summary());
  return 0;
}

int explain_command(const CommandCall& call) {
  if (call.operands.size() == 2) return tool_command(call);
  const control::LaunchExplanation reply = ControlClient::connect_or_start().explain(
      LaunchSettings::current(file_of(call, call.operands[0])));
  if (call.json()) return print_json(reply), 0;
  fmt::print("file:         {}\n", printable(reply.file()));
  if (const control::ReportedLaunch& last = reply.last_launch(); reply.has_last_launch())
    fmt::print("last launch:  {}, {}{}\n", last.outcome(), age_text(last.at()), cause_text(last));
  else
    fmt::print("last launch:  none since the daemon started\n");
  fmt::print("image now:    {}{}\n", word_for(reply.state()), cause_text(reply));
  if (reply.plugins_size() != 0)
    fmt::print("plugins:      {} of {} are prelinked\n",
               std::ranges::count_if(reply.plugins(), &control::ReportedPlugin::prelinked),
               reply.plugins_size());
  print_plugins(reply.plugins());
  return 0;
}

}  // namespace omos
