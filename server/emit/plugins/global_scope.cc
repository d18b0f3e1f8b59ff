// Lists the names that an image is sure to export.
#include "server/emit/plugins/global_scope.h"

#include "server/eval/plugin_slots.h"
#include "server/eval/private_names.h"

namespace omos::modules {
namespace {

// Calls `visit(part, symbol, name)` in search order. An archive's members and an optional library
// may not have been linked.
template <typename Image, typename Visit>
void for_each_export(Image& image, const Visit& visit) {
  for (auto& part : image.parts) {
    if (part.unit->kind == FileKind::archive || part.optional) continue;
    for (const auto& [symbol, facts] : part.unit->symbols())
      if (facts.exported && facts.has_default)
        for (const Alias& alias : part.binding(symbol).names)
          if (!is_private(alias.name)) visit(part, symbol, alias.name);
  }
}

}  // namespace

std::set<std::string> exempt_names(const Module& image) {
  const std::set<std::string> awaited = awaited_names(image.plugins);
  std::set<std::string> names;
  for_each_export(image, [&](const Part&, const std::string&, const std::string& name) {
    if (!awaited.contains(name)) names.insert(name);
  });
  return names;
}

std::map<std::string, std::string> interposers_for_plugins(const Module& image) {
  const std::set<std::string> awaited = awaited_names(image.plugins);
  if (awaited.empty()) return {};
  std::map<std::string, std::string> names;
  for_each_export(image, [&](const Part&, const std::string&, const std::string& name) {
    if (awaited.contains(name)) names[name] = private_name(name + ".interposer", 0);
  });
  return names;
}

void export_interposers_to_plugins(Module& image) {
  std::map<std::string, std::string> names = interposers_for_plugins(image);
  if (names.empty()) return;
  for_each_export(image, [&](Part& part, const std::string& symbol, const std::string& name) {
    if (const auto second = names.extract(name)) part.add_name(symbol, second.mapped());
  });
}

}  // namespace omos::modules
