// The commands that count, trim and check what the cache holds.
#include "base/files.h"
#include "client-lib/control/client.h"
#include "client-lib/omosctl/images.h"
#include "client-lib/omosctl/output.h"
#include "client-lib/omosctl/programs.h"
#include "proto/control.json.h"

namespace omos {
namespace {

// An operand that names no file may be an image's id, or a file that has gone.
std::vector<std::string> files_or_ids(const CommandCall& call) {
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

std::string evicted_text(const control::SpaceFreed& freed) {
  return fmt::format("images dropped: {}; freed: {}", freed.evicted(),
                     size_text(freed.freed_bytes()));
}

std::string saving_text(double seconds) {
  if (seconds < 1) return fmt::format("{:.0f} ms", seconds * 1e3);
  return seconds < 10 ? fmt::format("{:.1f} s", seconds) : duration_text(seconds);
}

}  // namespace

int stats_command(const CommandCall& call) {
  ControlClient client = ControlClient::connect_or_start();
  const control::DaemonStats stats = call.has("--zero") ? client.zero_stats() : client.stats();
  if (call.json()) return print_json(stats), 0;
  TextTable table("lrl");
  const auto add = [&](const std::string& name, uint64_t count) {
    table.add({name, std::to_string(count)});
  };
  add("images", stats.images());
  add("refusals", stats.refusals());
  add("hits", stats.hits());
  add("misses", stats.misses());
  add("builds", stats.builds());
  add("failed builds", stats.failed_builds());
  add("discarded builds", stats.discarded_builds());
  add("patches", stats.patches());
  add("relinks", stats.relinks());
  add("evictions", stats.evictions());
  add("fallbacks", stats.fallbacks());
  for (const control::NamedCount& reason : stats.fallbacks_by_reason())
    add("  " + reason.key(), reason.value());
  table.add(
      {"plugins", std::to_string(stats.plugins()), fmt::format("in {} sets", stats.plugin_sets())});
  add("plugin hits", stats.plugin_hits());
  add("plugin misses", stats.plugin_misses());
  table.add({"time saved", saving_text(stats.saved_seconds()), "by estimate"});
  table.add({"counted since", age_text(stats.counted_since())});
  table.add({"disk", size_text(stats.disk_bytes()), "of " + size_text(stats.disk_budget())});
  table.add({"memory", size_text(stats.memory_bytes()), "of " + size_text(stats.memory_budget())});
  table.print();
  return 0;
}

int evict_command(const CommandCall& call) {
  if (call.has("--all") != call.operands.empty())
    throw Error(Status::failed, "evict: expected either files or --all");
  ControlClient client = ControlClient::connect_or_start();
  const control::EvictionReport reply =
      call.has("--all") ? client.evict_all() : client.evict(files_or_ids(call));
  for (const std::string& file : reply.unknown()) warn(printable(file) + " has no image");
  print_either(call.json(), reply, evicted_text(reply.freed()));
  return reply.unknown().empty() ? 0 : 1;
}

int pin_command(const CommandCall& call) {
  ControlClient client = ControlClient::connect_or_start();
  const control::PinList reply =
      call.command == "pin" ? client.pin(files_or_ids(call)) : client.unpin(files_or_ids(call));
  if (call.json()) return print_json(reply), 0;
  for (const std::string& file : reply.pinned()) fmt::print("{}\n", printable(file));
  return 0;
}

int gc_command(const CommandCall& call) {
  const control::SpaceFreed reply = ControlClient::connect_or_start().collect_garbage();
  print_either(call.json(), reply,
               evicted_text(reply) + "; held: " + size_text(reply.disk_bytes()));
  return 0;
}

int verify_command(const CommandCall& call) {
  const control::VerifyReport reply = ControlClient::connect_or_start().verify();
  for (const control::DamagedFile& file : reply.damaged())
    warn(printable(file.path()) + ": " + file.problem());
  print_either(call.json(), reply,
               fmt::format("regions checked: {}; damaged: {}; images dropped: {}", reply.regions(),
                           reply.damaged_size(), reply.evicted()));
  return 0;
}

int rerandomize_command(const CommandCall& call) {
  const control::RerandomizeReport reply = ControlClient::connect_or_start().rerandomize();
  print_either(
      call.json(), reply,
      fmt::format("fixed addresses will be drawn again; images dropped: {}", reply.evicted()));
  return 0;
}

}  // namespace omos
