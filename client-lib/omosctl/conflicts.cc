// omosctl conflicts: the libraries that needed a second address, and a fresh layout without them.
#include "base/files.h"
#include "client-lib/control/client.h"
#include "client-lib/omosctl/command.h"
#include "client-lib/omosctl/output.h"

namespace omos {
namespace {

// Empties the window, and places only what the cached images need, the most recently used first.
// Returns how many images were built again.
uint64_t lay_out_afresh(ControlClient& client) {
  const Json::Value images = client.list()["images"];
  client.rerandomize();
  uint64_t rebuilt = 0;
  for (const Json::Value& image : images) {
    LaunchSettings launch{image["file"].asString(),
                          image["working_folder"].asString(),
                          {},
                          image["stack_limit"].asUInt64()};
    if (image["state"] != "image" || !exists(launch.file)) continue;
    for (const Json::Value& variable : image["variables"])
      launch.variables.push_back(variable.asString());
    Progress progress(launch.file);
    const Json::Value reply =
        client.build(launch, [&](std::string_view stage) { progress(stage); });
    if (reply["state"] == "image")
      ++rebuilt;
    else
      warn(reply["message"].asString());
  }
  return rebuilt;
}

void print_conflicts(const Json::Value& conflicts) {
  if (conflicts.empty()) return fmt::print("no conflicts\n");
  const auto hex = [](const Json::Value& address) {
    return fmt::format("{:#x}", address.asUInt64());
  };
  Table table("lrrl");
  table.add({"MODULE", "WANTED", "GIVEN", "IN THE WAY"});
  for (const Json::Value& conflict : conflicts) {
    const std::string obstacle = conflict["obstacle"].asString();
    table.add({conflict["name"].asString(), hex(conflict["wanted"]), hex(conflict["given"]),
               obstacle.empty() ? "(an avoided or unusable address)" : obstacle});
  }
  table.print();
}

}  // namespace

int conflicts_command(const Invocation& call) {
  ControlClient client = ControlClient::connect_or_start();
  const bool resolves = call.has("--resolve");
  const uint64_t rebuilt = resolves ? lay_out_afresh(client) : 0;
  Json::Value reply;
  reply["conflicts"] = client.list()["conflicts"];
  if (resolves) reply["rebuilt"] = rebuilt;
  if (call.json()) return print_json(reply), 0;
  if (resolves) fmt::print("images built again: {}\n", rebuilt);
  print_conflicts(reply["conflicts"]);
  return 0;
}

}  // namespace omos
