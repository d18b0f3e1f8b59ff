// Gathers what a companion's objects need, and links it.
#include "server/emit/plugins/companion.h"

#include <algorithm>

#include "cache/derived.h"
#include "server/emit/stored_link.h"

namespace omos::modules {
namespace {

constexpr std::string_view suffix = "companion.so";

std::set<std::string> unbound_names(const Module& module) {
  std::set<std::string> names;
  for (const Part& part : module.parts)
    if (part.unit->is_object())
      for (const auto& [symbol, facts] : part.unit->symbols())
        names.insert(part.binding(symbol).reference);
  for (const Part& part : module.parts)
    for (const auto& [symbol, facts] : part.unit->symbols())
      for (const Alias& alias : part.binding(symbol).names) names.erase(alias.name);
  return names;
}

// Of an object, only what it cannot export counts.
bool must_be_linked(const Part& part, const std::set<std::string>& wanted) {
  for (const auto& [symbol, facts] : part.unit->symbols())
    if (facts.defined && !(facts.exported && part.unit->is_object()))
      for (const Alias& alias : part.binding(symbol).names)
        if (wanted.contains(alias.name)) return true;
  return false;
}

// A second instance of an object has its own hidden symbols, and shares the others with the first.
Part second_instance(Part part) {
  part.initializers.clear();
  if (!part.unit->is_object()) return part;
  for (const auto& [symbol, facts] : part.unit->symbols())
    if (facts.exported)
      part.changes.try_emplace(symbol, part.binding(symbol)).first->second.names.clear();
  return part;
}

// Shared libraries are added for the versions of their symbols.
void add_from_image(Module& module, const Module& image) {
  std::vector<const Part*> offered;
  for (const Part& part : image.parts)
    if (part.unit->kind != FileKind::executable && !is_runtime(*part.unit))
      offered.push_back(&part);
  while (true) {
    const std::set<std::string> wanted = unbound_names(module);
    const auto next = std::ranges::find_if(
        offered, [&](const Part* part) { return must_be_linked(*part, wanted); });
    if (next == offered.end()) return;
    if ((*next)->unit->is_object() || module.find(*(*next)->unit) == nullptr)
      module.parts.push_back(second_instance(**next));
    offered.erase(next);
  }
}

LinkInput input_for(const Part& part) {
  LinkInput input{.path = part.unit->path};
  if (part.unit->is_stock()) {
    input.as_needed = true;
    input.needed_name = part.unit->soname();
  } else if (!part.changes.empty()) {
    input.renaming = std::make_shared<PartNames>(part.changes, true);
  }
  return input;
}

// Plain stubs do without the start-up objects, whose calls into libc a trace would show.
void add_runtime_if_used(Module& module, const Node& root, Evaluator& evaluator) {
  Module runtime;
  evaluator.add_library_runtime(runtime, root);
  const std::set<std::string> wanted = unbound_names(module);
  const auto is_used = [&](const Part& part) { return must_be_linked(part, wanted); };
  const auto is_archive = [](const Part& part) { return part.unit->kind == FileKind::archive; };
  if (module.parts.empty() || std::ranges::any_of(module.parts, is_archive) ||
      std::ranges::any_of(runtime.parts, is_used))
    evaluator.add_library_runtime(module, root);
}

}  // namespace

std::string link_companion(Module objects, const Module& image, const Node& root,
                           Evaluator& evaluator) {
  // Which members of these the plugin or its callers will ask for is not known.
  std::set<const Unit*> whole_archives;
  for (const Part& part : objects.parts)
    if (part.unit->kind == FileKind::archive && is_own_code(part))
      whole_archives.insert(part.unit.get());
  add_from_image(objects, image);
  add_runtime_if_used(objects, root, evaluator);

  LinkRequest request{.kind = OutputKind::shared};
  request.bind_now = true;  // so that it is dlopen that reports an undefined symbol
  request.bounds_visibility = STV_HIDDEN;
  for (const Part& part : objects.parts)
    request.inputs.emplace_back(input_for(part)).whole_archive =
        whole_archives.contains(part.unit.get());
  try {
    const cache::DerivedResult linked = link_to_store(request, suffix, evaluator.evaluation());
    for (const std::string& warning : linked.warnings) evaluator.warn(root.where, warning);
    return linked.file;
  } catch (const Error& error) {
    throw Error(error.status(), with_public_names(error.what()), error.number());
  }
}

bool is_companion(const std::string& path, const Evaluation& evaluation) {
  return path.ends_with(suffix) &&
         folder_of(real_path(path)) == real_path(evaluation.derived_folder);
}

}  // namespace omos::modules
