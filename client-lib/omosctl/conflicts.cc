// omosctl conflicts: the libraries that needed a second address, and a fresh layout without them.
#include "base/files.h"
#include "client-lib/control/client.h"
#include "client-lib/omosctl/command.h"
#include "client-lib/omosctl/output.h"
#include "proto/omosctl.json.h"
#include "proto/repeated_fields.h"

namespace omos {
namespace {

// Empties the window, and places only what the cached images need, the most recently used first.
// Returns how many images were built again.
uint64_t rebuild_in_new_window(ControlClient& client) {
  const control::ImageList list = client.list();
  std::vector<std::string> ids;
  for (const control::EntrySummary& image : list.images()) ids.push_back(image.id());
  client.evict(ids);
  client.rerandomize();
  uint64_t rebuilt = 0;
  for (const control::EntrySummary& image : list.images()) {
    if (image.state() != control::ENTRY_IMAGE || !exists(image.file())) continue;
    const LaunchSettings launch{image.file(), image.working_folder(), texts_of(image.variables()),
                                image.stack_limit()};
    ProgressLine progress(launch.file);
    const control::BuildReport reply = client.build(launch, std::ref(progress));
    if (reply.has_refusal())
      warn(reply.refusal().message());
    else
      ++rebuilt;
  }
  return rebuilt;
}

void print_conflicts(const control::ConflictsReport& report) {
  if (report.has_rebuilt()) fmt::print("images built again: {}\n", report.rebuilt());
  if (report.conflicts().empty()) return fmt::print("no conflicts\n");
  TextTable table("lrrl");
  table.add({"MODULE", "WANTED", "GIVEN", "IN THE WAY"});
  for (const control::AddressConflict& conflict : report.conflicts())
    table.add(
        {conflict.name(), fmt::format("{:#x}", conflict.wanted()),
         fmt::format("{:#x}", conflict.given()),
         conflict.obstacle().empty() ? "(an avoided or unusable address)" : conflict.obstacle()});
  table.print();
}

}  // namespace

int conflicts_command(const CommandCall& call) {
  ControlClient client = ControlClient::connect_or_start();
  control::ConflictsReport report;
  if (call.has("--resolve")) report.set_rebuilt(rebuild_in_new_window(client));
  *report.mutable_conflicts() = client.list().conflicts();
  if (call.json())
    print_json(report);
  else
    print_conflicts(report);
  return 0;
}

}  // namespace omos
