// Turns paths into parts.
#include "server/eval/unit_store.h"

#include <algorithm>

#include "base/text.h"
#include "server/arch/machine.h"

namespace omos::modules {
namespace {

std::vector<std::string> preloaded_names(const Evaluation& evaluation) {
  const std::string list = "/etc/ld.so.preload";
  std::string names = evaluation.variable("LD_PRELOAD");
  if (evaluation.inputs->note(InputKind::content, list).stamp.present())
    names += " " + read_file(list);
  return split(names, " :\t\n");
}

void refuse_unless_dynamic(const Part& part) {
  const ElfProbe probe = ElfModule::probe(part.unit->path);
  if (probe.kind != ElfKind::module)
    fail_at(
        part.origin->where, fmt::format("{}: {}", part.label(), probe.problem),
        fmt::format("only {} files can be linked; build it for this machine", arch::machine.name));
  if (part.unit->kind == FileKind::executable &&
      !name_of(probe.interpreter).starts_with("ld-linux"))
    fail_at(part.origin->where, part.label() + " is not dynamically linked against glibc",
            "operators need its dynamic symbols; name its objects instead");
}

}  // namespace

UnitStore::UnitStore(const Evaluation& evaluation)
    : evaluation_(evaluation),
      search_{evaluation.variable("LD_LIBRARY_PATH"), evaluation.working_folder} {}

std::shared_ptr<Unit> UnitStore::unit_at(const std::string& path, const Location& where) {
  evaluation_.inputs->note(InputKind::content, path);
  const std::string& real = evaluation_.inputs->note(InputKind::location, path).real_path;
  if (const auto known = units_.find(real); known != units_.end()) return known->second;

  const MappedFile file(path);
  const ElfProbe probe = ElfModule::probe(file.bytes());
  // A foreign program can still be run as it is.
  const FileKind kind =
      probe.kind == ElfKind::foreign ? FileKind::executable : file_kind(file.bytes());
  if (probe.kind == ElfKind::damaged || kind == FileKind::unknown)
    fail_at(where, fmt::format("{}: {}", path, probe.problem), "rebuild or reinstall the file");
  return units_[real] = std::make_shared<Unit>(kind, path, real);
}

Module UnitStore::open(const std::string& path, const Node& origin) {
  std::vector<LinkInput> inputs{{.path = path}};
  if (unit_at(path, origin.where)->kind == FileKind::linker_script)
    inputs = expand_script(inputs[0], {.folders = {folder_of(path)}, .log = evaluation_.inputs});
  Module module;
  for (const LinkInput& input : inputs) {
    Part part{.unit = unit_at(path_from(folder_of(path), input.path), origin.where),
              .origin = &origin};
    part.optional = input.as_needed;
    part.lacks_needs = part.unit->is_stock();
    module.parts.push_back(std::move(part));
  }
  return module;
}

Module UnitStore::with_needed(const Part& root) {
  refuse_unless_dynamic(root);
  InputLog& inputs = *evaluation_.inputs;
  Module module{{root}};
  module.parts[0].lacks_needs = false;
  std::map<std::string, std::string> found;
  const auto add = [&](const std::string& name, const std::string& path, bool preloaded) {
    if (path.empty()) return;
    const std::shared_ptr<Unit> unit = unit_at(path, root.origin->where);
    found.try_emplace(name, unit->real_path);
    found.try_emplace(unit->soname(), unit->real_path);
    if (module.find(*unit) != nullptr) return;
    module.parts.push_back({.unit = unit,
                            .origin = root.origin,
                            .named = false,
                            .preloaded = preloaded,
                            .specializations = root.specializations,
                            .plugin_passes = root.plugin_passes});
  };

  if (root.unit->kind == FileKind::executable) {
    for (const std::string& name : preloaded_names(evaluation_))
      add(name, find_library(name, &root.unit->elf(), search_, inputs), true);
  }
  const size_t root_count = module.parts.size();
  for (size_t i = 0; i < root_count; ++i)
    for (const FoundLibrary& library :
         find_dependencies(module.parts[i].unit->elf(), search_, inputs))
      add(library.name, library.path, false);

  for (const Part& part : module.parts)
    for (const std::string& name : part.unit->elf().needed())
      part.unit->needs.try_emplace(name, found[name]);
  return module;
}

void UnitStore::add_needed(Module& module) {
  const auto lacks_needs = [](const Part& part) { return part.lacks_needs; };
  if (std::none_of(module.parts.begin(), module.parts.end(), lacks_needs)) return;
  Merger merger(Module{.plugins = module.plugins});
  for (Part& part : module.parts) {
    const Node& origin = *part.origin;
    merger.add(part.lacks_needs ? with_needed(part) : Module{{std::move(part)}}, origin);
  }
  module = std::move(merger).finish();
}

bool UnitStore::any_defines(const std::string& name) const {
  return std::any_of(units_.begin(), units_.end(), [&](const auto& entry) {
    const Unit& unit = *entry.second;
    return unit.kind != FileKind::linker_script && unit.symbols().contains(name) &&
           unit.symbols().at(name).defined;
  });
}

std::string UnitStore::needed_name(const Unit& library, const Unit* requester) const {
  std::string soname = library.soname();
  if (library.is_interpreter()) return soname;
  const std::string found = find_library(soname, requester != nullptr ? &requester->elf() : nullptr,
                                         search_, *evaluation_.inputs);
  return !found.empty() && real_path(found) == library.real_path ? soname : library.path;
}

}  // namespace omos::modules
