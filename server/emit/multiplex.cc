// multiplex. Programs of objects are linked into one executable, whose main picks one of them. Any
// others are picked by the loader, and their images share the regions of every library.
#include <algorithm>

#include "base/text.h"
#include "proto/pseudo_variables.h"
#include "server/emit/evaluator.h"
#include "server/eval/generate.h"
#include "server/eval/plugin_recipe.h"

namespace omos::modules {
namespace {

struct MultiplexedProgram {
  std::string name;
  Module own;        // its objects
  Module libraries;  // and the start-up code
};

// A member's constructors run after it is picked, and its destructors after its atexit handlers.
constexpr std::string_view dispatcher_text = R"(
extern char *program_invocation_name, *program_invocation_short_name;
int atexit(void (*)(void));
int dprintf(int, const char*, ...);

static char* last_part(char* path) {
  char* slash = __builtin_strrchr(path, '/');
  return slash ? slash + 1 : path;
}

int main(int argc, char** argv, char** envp) {
  for (int skipped = 0; skipped < 2 && skipped < argc; ++skipped) {
    char* name = skipped ? argv[1] : last_part(argv[0]);
    for (const struct member* member = members; member->name; ++member) {
      if (__builtin_strcmp(name, member->name) != 0) continue;
      if (skipped) program_invocation_name = program_invocation_short_name = name;
      atexit(member->fini);
      member->init();
      return member->main(argc - skipped, argv + skipped, envp);
    }
  }
  dprintf(2, "%s: start it by one of these names, or give one as its first argument: %s\n",
          argc ? argv[0] : "", names);
  return 127;
}
)";

bool is_own_object(const Part& part) { return part.unit->is_object() && !is_runtime(*part.unit); }

// The linker could not tell for which programs such a member was pulled in.
bool may_have_constructors(const Unit& archive) {
  const MappedFile file(archive.path);
  const std::string_view bytes = text_of(file.bytes());
  const auto holds = [&](std::string_view text) {
    return bytes.find(text) != std::string_view::npos;
  };
  return bytes.starts_with("!<thin>") || holds(".init_array") || holds(".fini_array") ||
         holds(".ctors") || holds(".dtors") || holds("BC\xc0\xde") || holds(".gnu.lto_");
}

// A name that a library uses or defines must mean the same to it in every program.
std::string name_shared_with_library(const MultiplexedProgram& member) {
  for (const Part& part : member.own.parts) {
    for (const auto& [symbol, facts] : part.unit->symbols()) {
      if (symbol.starts_with("__start_")) return symbol;
      for (const Alias& alias : part.binding(symbol).names) {
        if (alias.name == "main" ||
            (facts.function && !facts.strong && alias.name.starts_with("_Z")) ||
            alias.name.starts_with("DW.ref."))
          continue;
        for (const Part& library : member.libraries.parts)
          if (library.unit->symbols().contains(alias.name)) return alias.name;
      }
    }
  }
  return {};
}

// Why one link would change what some program does; empty if it would not.
std::string obstacle_to_one_link(const std::vector<MultiplexedProgram>& members) {
  std::map<const Unit*, size_t> users;
  for (const MultiplexedProgram& member : members) {
    for (const Part& part : member.libraries.parts) {
      if (!part.changes.empty() || !part.initializers.empty())
        return fmt::format("{}'s operators change {}", member.name, part.label());
      ++users[part.unit.get()];
    }
    for (const Part& part : member.own.parts)
      for (const char* function : {"dlopen", "dlsym", "dlvsym"})
        if (part.unit->symbols().contains(function))
          return fmt::format("{} calls {}, which may need its own symbols", member.name, function);
    if (const std::string name = name_shared_with_library(member); !name.empty())
      return fmt::format("{} in {} is not that program's alone", demangled(name), member.name);
  }
  std::map<std::string, const Unit*> definers;
  for (const auto& [unit, count] : users) {
    const bool is_common = count == members.size();
    if (!is_common && (unit->is_stock() || is_runtime(*unit)))
      return "only some of them use " + unit->path;
    if (unit->kind == FileKind::archive && !is_runtime(*unit) && may_have_constructors(*unit))
      return unit->path + " may hold constructors";
    for (const auto& [symbol, facts] : unit->symbols()) {
      if (!facts.defined || symbol.starts_with("DW.ref.")) continue;
      const Unit* other = definers.try_emplace(symbol, unit).first->second;
      if (other != unit && (!is_common || users[other] != members.size()))
        return fmt::format("{} and {} both define {}", other->path, unit->path, demangled(symbol));
    }
  }
  return {};
}

// Gives every definition a name that no other member has.
void make_private(Module& module, size_t number) {
  const std::set<std::string> defined = module.defined_names();
  for (Part& part : module.parts) {
    for (const auto& [symbol, facts] : part.unit->symbols()) {
      Binding binding = part.binding(symbol);
      if (!facts.defined && !defined.contains(binding.reference)) continue;
      for (Alias& alias : binding.names)
        if (!is_private(alias.name)) alias.name = private_name(alias.name, number);
      if (defined.contains(binding.reference))
        binding.reference = private_name(binding.reference, number);
      part.changes[symbol] = std::move(binding);
    }
  }
}

}  // namespace

Module multiplex(const Node& node, Evaluator& evaluator) {
  const std::string choice = evaluator.evaluation().variable(launch::program_variable);
  if (const auto chosen = node.programs->find(choice); chosen != node.programs->end()) {
    Module module = evaluator.evaluate(*node.operands[chosen->second]->operands[1]);
    for (Part& part : module.parts) part.specializations.insert("multiplex");
    return module;
  }

  std::vector<std::string> names;
  names.reserve(node.operands.size());
  for (const NodePtr& operand : node.operands) names.push_back(operand->text_at(0));
  const auto leave_to_loader = [&](const std::string& obstacle) {
    if (!choice.empty())
      fail_at(node.where, "this multiplex lacks " + choice + ", which another one holds",
              "name all programs in one");
    throw SeveralPrograms(node.where.describe(), names, obstacle);
  };
  std::vector<MultiplexedProgram> members;
  bool changes_plugins = false;
  for (const NodePtr& operand : node.operands) {
    Module module = evaluator.evaluate(*operand->operands[1]);
    if (module.executable() != nullptr) leave_to_loader("");
    evaluator.store().add_needed(module);
    changes_plugins |= opens_plugins(module);
    MultiplexedProgram& member = members.emplace_back(MultiplexedProgram{operand->text_at(0)});
    for (Part& part : module.parts)
      (is_own_object(part) ? member.own : member.libraries).parts.push_back(std::move(part));
    refuse_duplicates(member.own, operand->where);
    if (!member.own.defined_names().contains("main"))
      fail_at(operand->where, member.name + " is not a program: none of its objects defines main",
              "name an executable, or objects with /lib/crt0.o");
  }
  if (evaluator.surroundings().changes_symbols)
    leave_to_loader("an operator around them changes their symbols");
  if (!evaluator.plugin_passes.empty()) leave_to_loader("one has a pass");
  if (!evaluator.libraries.lazy.empty()) leave_to_loader("one has a \"lib-dynamic\" library");
  if (const std::string obstacle = obstacle_to_one_link(members); !obstacle.empty())
    leave_to_loader(obstacle);
  if (changes_plugins) leave_to_loader("one's operators apply to its plugins");

  Merger merger;
  std::set<const Unit*> libraries_added;
  std::string declarations;
  std::string table;
  for (MultiplexedProgram& member : members) {
    const size_t number = evaluator.new_private_number();
    const std::string prefix = fmt::format("omos_program_{}", number);
    make_private(member.own, number);
    const Node deferral{.operands = {std::make_shared<Node>(Node{.text = prefix})}};
    const std::string text = defer_initializers(deferral, member.own, number);
    merger.add(std::move(member.own), node);
    merger.add(evaluator.compiled({.language = "c", .text = text, .where = node.where}, node),
               node);
    std::erase_if(member.libraries.parts, [&](const Part& part) {
      return !libraries_added.insert(part.unit.get()).second;
    });
    merger.add(std::move(member.libraries), node);
    declarations += fmt::format(
        "void {0}_init(void), {0}_fini(void);\nint {0}_main(int, char**, char**) "
        "__asm__(\"{1}\");\n",
        prefix, private_name("main", number));
    table += fmt::format("{{\"{1}\", {0}_init, {0}_fini, {0}_main}},\n", prefix, member.name);
  }
  const std::string source = fmt::format(R"({}
static const char names[] = "{}";
static const struct member {{
  const char* name;
  void (*init)(void), (*fini)(void);
  int (*main)(int, char**, char**);
}} members[] = {{{}{{0}}}};
{})",
                                         declarations, join(names, " "), table, dispatcher_text);
  merger.add(evaluator.compiled({.language = "c", .text = source, .where = node.where}, node),
             node);
  return std::move(merger).finish();
}

}  // namespace omos::modules

omos::SeveralPrograms::SeveralPrograms(const std::string& place, std::vector<std::string> names,
                                       const std::string& obstacle)
    : Error(Status::unbuildable,
            fmt::format("{}: these programs cannot be linked into one executable, so each has an "
                        "image of its own: {}",
                        place, obstacle.empty() ? "some are linked already" : obstacle)),
      names(std::move(names)),
      is_expected(obstacle.empty()) {}
