// What reports say about the table's passes.
#include "server/passes/pass_table.h"

#include <algorithm>

namespace omos {

void note_switched_off(ImageModule& module) {
  for (const PassRow& row : pass_rows)
    if (row.is_on_by_default && !module.passes.has(row.id))
      module.leave_out(row.id, "switched off by the blueprint");
}

std::vector<std::string> passes_in_use(const Image& image) {
  std::vector<std::string> names;
  for (const PassRow& row : pass_rows) {
    const auto is_on = [&](const ImageModule& module) { return module.passes.has(row.id); };
    if (!row.switch_name.empty() && std::ranges::any_of(image.modules, is_on))
      names.emplace_back(row.name);
  }
  return names;
}

}  // namespace omos
