// The blueprint is evaluated as it was for the image, and its plugin recipe is replayed. The
// objects that this gives become the plugin's companion, and the plugin gets a view that needs it.
#include "server/emit/plugin_view.h"

#include <utility>

#include "base/digest.h"
#include "cache/derived.h"
#include "server/emit/plugins/companion.h"
#include "server/emit/plugins/global_scope.h"
#include "server/emit/plugins/graph_digest.h"
#include "server/emit/plugins/plugin_edit.h"
#include "server/emit/views/stock_views.h"
#include "server/eval/context.h"
#include "server/eval/plugin_recipe.h"
#include "server/eval/plugin_replay.h"

namespace omos {
namespace {

using namespace modules;

// Those operators work on an image, and a plugin is loaded later.
void refuse_image_operators(const Part& part, const Unit& plugin, const Node& root) {
  if (!part.plugin_passes.empty() || !part.initializers.empty() || part.monitored)
    fail_at(root.where,
            fmt::format("pass, initializers and \"monitor\" cannot apply to the plugin {}",
                        plugin.path),
            "merge that library with the program, or narrow the pattern of within");
}

// Two plugins may define one name, and be in each other's scope. So the private names that a
// plugin's module defines all end in `mark`, which no other plugin has.
void mark_private_names(Module& module, const std::string& mark) {
  std::set<std::string> own;
  for (Part& part : module.parts) {
    for (auto& [symbol, binding] : part.changes) {
      for (Alias& alias : binding.names) {
        if (!is_private(alias.name)) continue;
        own.insert(alias.name);
        alias.name += mark;
      }
    }
  }
  for (Part& part : module.parts)
    for (auto& [symbol, binding] : part.changes)
      if (own.contains(binding.reference)) binding.reference += mark;
}

// A library's definitions yield to these.
std::set<std::string> exported_by_objects(const Module& module) {
  std::set<std::string> names;
  for (const Part& part : module.parts)
    for (const auto& [symbol, facts] : part.unit->symbols())
      for (const Alias& alias : part.binding(symbol).names)
        if (facts.exported && part.unit->is_object()) names.insert(alias.name);
  return names;
}

bool has_lost_function(const Part& library, const std::string& name) {
  const auto facts = library.unit->symbols().find(name);
  return facts != library.unit->symbols().end() && facts->second.function &&
         !library.binding(name).shows(name);
}

// The plugin keeps the public name of each function that `objects` replace, and they get another.
PluginLinks link_to_objects(const Part& library, Module& objects, const std::string& mark) {
  PluginLinks links;
  for (Part& part : objects.parts) {
    if (!part.unit->is_object()) continue;
    for (const auto& [symbol, facts] : part.unit->symbols()) {
      Binding binding = part.binding(symbol);
      links.used_by_companion.insert(binding.reference);
      if (!facts.function || !facts.exported) continue;
      for (Alias& alias : binding.names) {
        if (!has_lost_function(library, alias.name)) continue;
        std::string& interposer = links.interposers[alias.name];
        alias.name = interposer = private_name(alias.name, 0) + mark;
      }
      part.changes[symbol] = std::move(binding);
    }
  }
  return links;
}

class ViewMaker {
 public:
  ViewMaker(const Part& plugin, const Module& image, const Node& root, Evaluator& evaluator)
      : plugin_(plugin), image_(image), root_(root), evaluator_(evaluator) {}

  std::string make() {
    const Unit& original = *plugin_.unit;
    auto [module, needed] = replay(plugin_, exempt_names(image_), image_, evaluator_);
    for (const Part& part : module.parts) refuse_image_operators(part, original, root_);
    refuse_duplicates(module, root_.where);
    mark_private_names(module, mark_);

    const Part library = take_library(module);
    TableEdit edit = edit_with_companion(library, std::move(module), needed);
    if (library.unit != plugin_.unit) stand_in_for(original, *library.unit, image_, edit);
    if (is_identity(edit, library.unit->elf())) return {};
    return kept(cache::DerivedFiles(evaluator_.evaluation().derived_folder)
                    .add(write_tables(library.unit->elf(), edit), "view"));
  }

 private:
  // Takes out the file that the view is a copy of. If `within` left only objects, they become it.
  Part take_library(Module& module) {
    std::optional<Part> library = take_stock_part(module);
    if (!library) {
      const std::string linked =
          link_companion(std::exchange(module, {}), image_, root_, evaluator_);
      return evaluator_.store().open(linked, root_).parts.at(0);
    }
    remove_definitions(*library, exported_by_objects(module), root_);
    return std::move(*library);
  }

  TableEdit edit_with_companion(const Part& library, Module objects,
                                const std::vector<Part>& needed) {
    PluginLinks links = link_to_objects(library, objects, mark_);
    for (const auto& [name, interposer] : interposers_for_plugins(image_))
      if (has_lost_function(library, name)) links.interposers.try_emplace(name, interposer);
    TableEdit edit = edit_plugin(library, links, image_, evaluator_);

    std::vector<std::string> needed_first;
    if (!objects.parts.empty())
      needed_first.push_back(kept(link_companion(std::move(objects), image_, root_, evaluator_)));
    for (const Part& part : needed) needed_first.push_back(kept(part.unit->path));
    edit.needed.insert(edit.needed.begin(), needed_first.begin(), needed_first.end());
    return edit;
  }

  // The cache keeps the derived files that are among the inputs.
  std::string kept(std::string path) const {
    evaluator_.evaluation().inputs->note(InputKind::content, path);
    return path;
  }

  const Part& plugin_;
  const Module& image_;
  const Node& root_;
  Evaluator& evaluator_;
  const std::string mark_ =
      "." + digest_of(plugin_.unit->real_path + plugin_.unit->elf().build_id()).substr(0, 16);
};

}  // namespace

PluginView evaluate_plugin_view(const std::string& blueprint_file, const std::string& plugin_path,
                                const std::string& graph_digest, const Evaluation& evaluation) {
  if (is_companion(plugin_path, evaluation)) return {};
  const NodePtr graph = graph_of(blueprint_file, evaluation);
  Evaluator evaluator(evaluation);
  Module image = evaluator.evaluate(*graph);
  if (!modules::graph_digest(*graph, evaluator).starts_with(graph_digest))
    fail(
        "{} has changed since the program started, so its operators cannot be applied to {}; "
        "start the program again",
        blueprint_file, plugin_path);
  // ld.so says best what is wrong with a file that is no library.
  evaluation.inputs->note(InputKind::content, plugin_path);
  if (!holds_plugin(image) ||
      file_kind(MappedFile(plugin_path).bytes()) != FileKind::shared_library)
    return {};
  evaluator.store().add_needed(image);

  const Node origin{.op = Op::file, .text = plugin_path, .path = plugin_path};
  Part plugin = evaluator.store().open(plugin_path, origin).parts.at(0);
  plugin.lacks_needs = false;  // each library that it needs is a plugin of its own
  const auto earlier_warnings = static_cast<ptrdiff_t>(evaluator.warnings().size());
  const Node& root = graph->op == Op::blueprint ? *graph->operands[0] : *graph;
  PluginView view{ViewMaker(plugin, image, root, evaluator).make()};
  view.warnings.assign(evaluator.warnings().begin() + earlier_warnings, evaluator.warnings().end());
  return view;
}

}  // namespace omos
