// With a stock executable, the objects become a shared library that its view needs first. Without
// one they become the executable.
#include "server/emit/emitter.h"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>

#include "server/emit/plugins/reach_table.h"
#include "server/emit/stored_link.h"

namespace omos::modules {
namespace {

// Whether ld.so and the linker, left to themselves, would not bind as the module says.
bool needs_resolver(const Module& module) {
  std::set<std::string> sonames;
  return std::any_of(module.parts.begin(), module.parts.end(), [&](const Part& part) {
    const Unit& unit = *part.unit;
    const auto is_missing = [](const auto& need) { return need.second.empty(); };
    return unit.kind == FileKind::executable || !part.changes.empty() || part.may_lack_a_library ||
           !part.initializers.empty() ||
           std::any_of(unit.needs.begin(), unit.needs.end(), is_missing) ||
           (unit.is_stock() && !sonames.insert(unit.soname()).second);
  });
}

// The objects become one file, which has one place.
std::optional<Constraints> constraints_of_objects(const Module& module) {
  std::optional<Constraints> all;
  for (const Part& part : module.parts) {
    if (!part.constraints || part.unit->is_stock()) continue;
    if (!all) all = Constraints{part.constraints->preferred};
    const Wish& required = part.constraints->required;
    for (const auto address : {&Wish::text, &Wish::data}) {
      std::optional<Address>& known = all->required.*address;
      const std::optional<Address>& wanted = required.*address;
      if (known && wanted && *known != *wanted)
        fail_at(part.origin->where,
                fmt::format("{} is required at {:#x}, but is linked with objects required at {:#x}",
                            part.label(), wanted->value, known->value),
                "make one of them a library, with \"lib-constrained\"");
      if (wanted) known = wanted;
    }
    std::ranges::copy(required.avoid, std::back_inserter(all->required.avoid));
  }
  return all;
}

const Location& place_of(const Node& root) {
  return root.op == Op::blueprint ? root.operands[0]->where : root.where;
}

}  // namespace

bool ends_the_link(const LinkInput& input) {
  const std::string name = name_of(input.path);
  return name == "crtn.o" || name.starts_with("crtend");
}

Emitter::Emitter(Module module, const Node& root, Evaluator& evaluator)
    : module_(std::move(module)), where_(place_of(root)), evaluator_(evaluator) {
  check_libraries();
  if (!needs_resolver(module_)) return;
  refuse_duplicates(module_, where_);
  yield_to_objects(module_, root);
  views_ = compile_stock_views(resolver_.emplace(module_), evaluator, where_);
}

bool Emitter::has_objects() const {
  return !views_.wanted.empty() ||
         std::any_of(module_.parts.begin(), module_.parts.end(),
                     [](const Part& part) { return part.unit->is_object(); });
}

bool Emitter::has_libraries() const {
  return std::any_of(module_.parts.begin(), module_.parts.end(),
                     [](const Part& part) { return part.unit->is_stock(); });
}

std::string Emitter::write_view(const Part& part, const TableEdit& edit) const {
  return cache::DerivedFiles(evaluator_.evaluation().derived_folder)
      .add(write_tables(part.unit->elf(), edit), "view");
}

std::string Emitter::needed_name(const Part& library) const {
  if (resolver_ && resolver_->is_second_instance(library)) return library.unit->path;
  const Part* executable = module_.executable();
  if (executable == nullptr) return evaluator_.store().needed_name(*library.unit, nullptr);
  for (const auto& [name, path] : executable->unit->needs)
    if (path == library.unit->real_path) return name;
  return evaluator_.store().needed_name(*library.unit, executable->unit.get());
}

LinkRequest Emitter::link_request(const Program* program) const {
  LinkRequest request;
  request.export_all = has_libraries();  // a visible definition is there for dlsym and plugins
  request.undefined.assign(views_.wanted.begin(), views_.wanted.end());
  std::vector<InitializerGroup>& groups = request.initializer_groups;
  std::map<std::string, size_t> group_numbers;
  for (const Part& part : module_.parts) {
    const Unit& unit = *part.unit;
    if (unit.kind == FileKind::executable) continue;
    LinkInput input{.path = unit.path};
    if (unit.is_stock()) {
      if (program != nullptr && program->views.contains(unit.real_path))
        input.path = program->views.at(unit.real_path);
      input.needed_name = needed_name(part);
      // The resolver has counted on this very search order.
      input.as_needed = resolver_ ? module_.executable() != nullptr : part.optional || !part.named;
      request.inputs.push_back(std::move(input));
      continue;
    }
    input.monitored = part.monitored;
    input.routine_order = part.routine_order;
    std::map<std::string, Binding> changes = part.changes;
    if (const auto added = views_.object_names.find(&part); added != views_.object_names.end())
      for (const auto& [symbol, name] : added->second)
        changes.try_emplace(symbol, part.binding(symbol)).first->second.names.push_back({name});
    if (!changes.empty())
      input.renaming = std::make_shared<PartNames>(std::move(changes), program != nullptr);
    if (!part.initializers.empty()) {
      const auto [group, is_new] = group_numbers.emplace(part.initializers, groups.size());
      input.initializer_group = group->second;
      if (is_new) groups.push_back({part.initializers});
    }
    request.inputs.push_back(std::move(input));
  }
  std::stable_partition(request.inputs.begin(), request.inputs.end(),
                        [](const LinkInput& input) { return !ends_the_link(input); });
  return request;
}

// The linker's messages are a line with the cause, and may go on with a remedy.
void Emitter::fail_in_blueprint_terms(const Error& error, bool is_about_layout) const {
  std::string message = with_public_names(error.what());
  for (const Part& part : module_.parts) boost::replace_all(message, part.unit->path, part.label());
  const size_t line_end = std::min(message.find('\n'), message.size());
  const std::string cause = message.substr(0, line_end);
  const std::string remedy =
      message.substr(std::min(message.find_first_not_of("\n ", line_end), message.size()));
  if (is_about_layout) throw LayoutErrorAt(where_, cause, remedy);
  throw Error(error.status(), message_at(where_, cause, remedy), error.number());
}

std::string Emitter::link_or_explain(const LinkRequest& request, std::string_view suffix) try {
  const Evaluation& evaluation = evaluator_.evaluation();
  const cache::DerivedResult linked =
      request.output.empty()
          ? link_to_store(request, suffix, evaluation)
          : cache::DerivedResult{request.output, link_to_file(request, evaluation)};
  for (const std::string& warning : linked.warnings) evaluator_.warn(where_, warning);
  return linked.file;
} catch (const LayoutError& error) {
  fail_in_blueprint_terms(error, true);
} catch (const Error& error) {
  fail_in_blueprint_terms(error, false);
}

// A PIE can lie within reach of its libraries; code that is not position-independent needs a fixed
// address.
void Emitter::try_executables(LinkRequest request, bool may_move,
                              const std::function<void(const LinkRequest&)>& link) {
  request.is_static = !has_libraries();
  request.gc_sections = true;
  if (!request.is_static && !bind_to_fixed_libraries(request) && may_move) {
    try {
      return link(request);
    } catch (const LayoutError&) {
      request.kind = OutputKind::executable;
    }
  }
  request.kind = OutputKind::executable;
  const Constraints constraints = constraints_of_objects(module_).value_or(Constraints{});
  for (const Wish& wish : {constraints.preferred, constraints.required}) {
    if (wish.text) request.base_address = wish.text->value;
    if (wish.data) request.data_address = wish.data->value;
  }
  link(request);
}

std::string Emitter::link_executable(LinkRequest request, bool may_move) {
  std::string linked;
  try_executables(std::move(request), may_move,
                  [&](const LinkRequest& tried) { linked = link_or_explain(tried); });
  return linked;
}

bool Emitter::makes_one_file() const {
  return module_.executable() == nullptr && has_objects() && views_.edits.empty() &&
         plugin_reach_of(module_).empty();
}

void Emitter::link_program(const std::function<void(LinkRequest)>& link) {
  const Program without_views;
  try_executables(link_request(&without_views), true, [&](const LinkRequest& request) {
    try {
      link(request);
    } catch (const LayoutError&) {
      throw;
    } catch (const Error& error) {
      fail_in_blueprint_terms(error, false);
    }
  });
}

std::string Emitter::link_for_stock_executable(LinkRequest request) {
  request.kind = OutputKind::shared;
  std::string library;
  try {
    library = link_or_explain(request);
  } catch (const LayoutError&) {
    // Code compiled for a PIE reaches its own variables directly, which is right unless the
    // executable has one of the same name.
    for (const Part& part : module_.parts)
      for (const auto& [symbol, facts] : part.unit->symbols())
        if (part.unit->is_object() && facts.defined && !facts.function)
          for (const Alias& alias : part.binding(symbol).names)
            if (module_.executable()->unit->symbols().contains(public_name(alias.name))) throw;
    request.symbolic = Symbolic::all;
    library = link_or_explain(request);
  }
  check_imports(library);
  return library;
}

// The linker does not see the executable, so it leaves undefined symbols alone.
void Emitter::check_imports(const std::string& library) const {
  const ElfModule linked(library);
  for (const DynamicSymbol& import : linked.imports()) {
    if (import.binding != STB_GLOBAL || resolver_->target(import.name)) continue;
    for (const Part& part : module_.parts)
      for (const auto& [symbol, facts] : part.unit->symbols())
        if (!part.unit->is_stock() && part.binding(symbol).reference == import.name)
          refuse_undefined(part, import.name, where_);
  }
}

Program Emitter::program() {
  const Part* executable = module_.executable();
  if (executable == nullptr && !has_objects())
    fail_at(where_, "this is a library, not a program",
            "merge it with an executable, or with /lib/crt0.o and a main");
  Program program;
  for (const auto& [part, edit] : views_.edits)
    if (part != executable) program.views[part->unit->real_path] = write_view(*part, edit);

  const LinkRequest request = link_request(&program);
  if (executable == nullptr) {
    program.executable = link_executable(request, true);
    check_library_imports(program.executable);
    program.changes_behaviour = has_libraries();
    add_wishes(module_, real_path(program.executable), evaluator_, program);
    return program;
  }

  const auto changed = views_.edits.find(executable);
  TableEdit edit =
      changed != views_.edits.end() ? changed->second : identity_edit(*executable->unit);
  const std::string linked = has_objects() ? link_for_stock_executable(request) : "";
  check_library_imports(linked);
  // Needing every library in order makes ld.so's search order the module's.
  std::vector<std::string> needed;
  if (!linked.empty()) needed.push_back(linked);
  for (const Part* part : resolver_->order())
    if (part->unit->kind == FileKind::shared_library) needed.push_back(needed_name(*part));
  for (const std::string& name : edit.needed)
    if (std::find(needed.begin(), needed.end(), name) == needed.end()) needed.push_back(name);
  const bool adds_files =
      std::any_of(module_.parts.begin(), module_.parts.end(), [&](const Part& part) {
        return &part != executable && (part.named || !part.replaces.empty());
      });
  if (adds_files) edit.needed = std::move(needed);
  if (adds_files || changed != views_.edits.end())
    program.views[executable->unit->real_path] = write_view(*executable, edit);
  program.changes_behaviour = !program.views.empty();
  add_wishes(module_, linked.empty() ? "" : real_path(linked), evaluator_, program);
  return program;
}

void Emitter::export_to(const std::string& output, OutputKind kind) {
  if (const Part* executable = module_.executable())
    fail_at(executable->origin->where, executable->label() + " is already linked",
            "export takes a blueprint of objects; `omosctl wrap --with` makes a launcher");
  if (!views_.edits.empty())
    fail_at(where_,
            fmt::format("the operators change {}, which an ordinary file cannot do",
                        views_.edits.begin()->first->label()),
            "apply them to the objects alone, or name the library's archive");
  LinkRequest request = link_request(nullptr);
  request.output = output;
  for (const Input& input : evaluator_.evaluation().inputs->all())
    request.callers_inputs.push_back(input.path);
  request.kind = kind;
  const Wish required = constraints_of_objects(module_).value_or(Constraints{}).required;
  const bool has_address = required.text || required.data;
  if (!required.avoid.empty() || (has_address && kind != OutputKind::pie))
    fail_at(where_, "an ordinary file cannot keep to this required placement",
            "take \"require\" out; only an executable can have a \"T\" or \"D\" of its own");
  if (kind == OutputKind::pie) {
    link_executable(std::move(request), !has_address);
    return;
  }
  if (std::ranges::none_of(module_.parts, [](const Part& part) { return part.unit->is_object(); }))
    take_archives_whole(request);
  if (kind == OutputKind::relocatable)
    std::erase_if(request.inputs,
                  [](const LinkInput& input) { return !input.needed_name.empty(); });
  link_or_explain(request);
}

void add_wishes(const Module& module, const std::string& linked, const Evaluator& evaluator,
                Program& program) {
  std::map<std::string, std::set<std::string>> switches;
  for (const Part& part : module.parts) {
    const std::string& path = part.unit->is_stock() ? part.unit->real_path : linked;
    if (path.empty()) continue;
    for (const std::string& kind : part.specializations)
      if (kind != "deep") switches[kind].insert(path);
    if (part.constraints && part.unit->is_stock())
      program.constraints.try_emplace(path, *part.constraints);
  }
  if (const auto constraints = constraints_of_objects(module); constraints && !linked.empty())
    program.constraints[linked] = *constraints;
  for (auto& [kind, modules] : switches)
    program.specializations.push_back({kind, std::move(modules)});
  program.plugin_passes = passes_of_program(module, linked, evaluator);
}

}  // namespace omos::modules
