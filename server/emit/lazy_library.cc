// "lib-dynamic": stubs that hold their library's blueprint as text, and give it to libomos when the
// first of them is called.
#include <algorithm>

#include "base/text.h"
#include "proto/launch.h"
#include "server/arch/assembly.h"
#include "server/emit/evaluator.h"
#include "server/eval/generate.h"

namespace omos::modules {
namespace {

// The rest of a request is left to paths and variables.
constexpr size_t max_text_size = launch::max_request_size * 3 / 4;

// Writes a graph as text that means the same in another folder, whatever let and operands had
// bound.
class Unparser {
 public:
  using Its = std::map<uint64_t, const Part*>;  // those that are bound outside the graph

  Unparser(const Location& where, Its its) : where_(where), its_(std::move(its)) {}

  std::string text_of(const Node& node, const std::string& folder) const {
    // Source files, headers and records are sought beside the blueprint that named them.
    const bool has_folder = node.op == Op::word || node.op == Op::source ||
                            (node.op == Op::specialize && node.inclusion);
    if (has_folder && folder_of(node.inclusion->path) != folder) {
      const std::string own = folder_of(node.inclusion->path);
      return fmt::format("(in-folder {} {})", string_literal(own), text_of(node, own));
    }
    switch (node.op) {
      case Op::word:
      case Op::integer:
        return node.text;
      case Op::it:
        return its_.contains(node.number) ? file_of(*its_.at(node.number), node) : name_of_it(node);
      case Op::string:
        return string_literal(node.text);
      case Op::file:
        return string_literal(node.path);
      case Op::blueprint:
        return node.is_whole_file ? string_literal(node.path) : text_of(*node.operands[0], folder);
      default:
        return call(node, folder);
    }
  }

 private:
  // An operand's `it` must not be taken for that of a `within` in the operator that it is given to.
  static std::string name_of_it(const Node& node) { return fmt::format("it${}", node.number); }

  static std::string file_of(const Part& part, const Node& it) {
    if (!part.changes.empty())
      fail_at(it.where, "operators have changed " + part.label() + ", which stubs cannot repeat",
              "apply them inside the specialization");
    return string_literal(part.unit->path);
  }

  std::string call(const Node& node, const std::string& folder) const {
    std::string text = fmt::format("({}", operator_name(node.op));
    Unparser inside = *this;
    if (node.op == Op::within) inside.its_.erase(node.number);
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const std::string operand = inside.text_of(*node.operands[i], folder);
      text += node.op == Op::within && i == 1
                  ? fmt::format(" (let (({} it)) {})", name_of_it(node), operand)
                  : " " + operand;
      if (text.size() > max_text_size)
        fail_at(where_, "this library's blueprint is too long for its stubs to hold",
                "make it a blueprint file of its own, without operands");
    }
    return text + ")";
  }

  const Location& where_;
  Its its_;
};

// There is no lock, which a constructor that calls a stub would find taken. Threads that race each
// load the library, and ld.so gives them one instance, once its constructors have run.
constexpr std::string_view fill_slot_text = R"(
struct slot { void* function; const char* name; };
struct error { int status; char message[2044]; };
void* dlopen(const char*, int);
void* dlsym(void*, const char*);
char* dlerror(void);
int dprintf(int, const char*, ...);
int* __errno_location(void);
int pthread_setcancelstate(int, int*);
void _exit(int);

static void give_up(const struct slot* slot, int status, const char* problem) {
  dprintf(2, "omos: cannot fetch the library that defines %s: %s\n", slot->name, problem);
  _exit(status);
}

__attribute__((used, noinline)) static void* omos_fill_slot(struct slot* slot) {
  static void* loaded;
  const int saved_errno = *__errno_location();
  int cancel_state;
  pthread_setcancelstate(1 /* disable */, &cancel_state);
  void* client = dlopen(libomos, 2 /* RTLD_NOW */);
  if (!client) client = dlopen("libomos.so.0", 2);
  if (!client) give_up(slot, 125, dlerror());
  void* (*load)(const char*, const char*, void*, struct error*) = dlsym(client, "omos_load_text");
  void* (*find)(void*, const char*, struct error*) = dlsym(client, "omos_symbol");

  struct error error;
  void* module = __atomic_load_n(&loaded, __ATOMIC_ACQUIRE);
  if (!module) {
    void* fresh = load(blueprint, folder, 0, &error);
    if (!fresh) give_up(slot, error.status, error.message);
    if (__atomic_compare_exchange_n(&loaded, &module, fresh, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
      module = fresh;
  }
  void* function = find(module, slot->name, &error);
  if (!function) give_up(slot, error.status, error.message);
  __atomic_store_n(&slot->function, function, __ATOMIC_RELEASE);
  pthread_setcancelstate(cancel_state, 0);
  *__errno_location() = saved_errno;
  return function;
}
)";

LazyLibrary lazy_library_of(const Module& module) {
  const std::set<std::string> defined = module.defined_names();
  LazyLibrary library{module};
  for (const Part& part : module.parts) {
    if (part.unit->is_stock() && !is_runtime(*part.unit))
      for (size_t index = 0; index < part.unit->roles().size(); ++index)
        if (part.unit->roles()[index].relocated)
          library.dynamic_calls.insert(part.binding(index).reference);
    if (!is_own_code(part)) continue;
    for (const ListedSymbol& symbol : list_symbols(part.unit->path, nullptr, Uses::find)) {
      const std::string name = part.binding(symbol.name).reference;
      if (is_private(name)) continue;
      if (defined.contains(name)) {
        if (symbol.relocated) library.own_calls.insert(name);
      } else if (!symbol.defined && !symbol.weak && !symbol.hidden && symbol.version.empty()) {
        library.imports.insert(name);
      }
    }
  }
  return library;
}

// The stubs name the imports too, so that archives supply them and operators meet them.
std::string stubs_source(const std::set<std::string>& functions,
                         const std::set<std::string>& imports, const std::string& blueprint,
                         const std::string& folder) {
  std::string assembly = arch::lazy_stubs_assembly(functions);
  for (const std::string& name : imports) assembly += fmt::format(".globl \"{}\"\n", name);
  return fmt::format(
      "__asm__({});\nstatic const char libomos[] = {}, folder[] = {}, blueprint[] = {};\n{}",
      c_literal(assembly + ".text\n"), c_literal(installation_folder() + "/lib/libomos.so.0"),
      c_literal(folder), c_literal(blueprint), fill_slot_text);
}

}  // namespace

Module lazy_library(const Node& node, Evaluator& evaluator) {
  const Node& body = *node.operands.back();
  const Module library = evaluator.library_implementation(body);
  if (const Part* executable = library.executable())
    fail_at(node.where, executable->label() + " is a program, not a library",
            "name objects, archives and shared libraries");

  // The stubs themselves need the C library, so that is loaded as usual.
  Module module;
  std::set<std::string> functions;
  // Beside objects, a shared library is only something that they need.
  const bool has_own_code = std::ranges::any_of(library.parts, is_own_code);
  for (const Part& part : library.parts) {
    if (is_runtime(*part.unit) && !part.unit->is_object()) module.parts.push_back(part);
    if (is_runtime(*part.unit) || !part.named || (has_own_code && part.unit->is_stock())) continue;
    for (const auto& [symbol, facts] : part.unit->symbols()) {
      for (const Alias& alias : part.binding(symbol).names) {
        if (!facts.exported || !facts.has_default || is_private(alias.name) ||
            alias.name == "_init" || alias.name == "_fini")
          continue;
        if (facts.function)
          functions.insert(alias.name);
        else
          evaluator.libraries.lazy_variables.emplace(alias.name, node.where);
      }
    }
  }
  if (functions.empty()) {
    evaluator.warn(
        node.where,
        "\"lib-dynamic\" finds no function outside the C library, which is loaded at the start");
    return module;
  }

  const std::string folder = folder_of(node.inclusion->path);
  Unparser::Its its;
  for (const uint64_t number : body.free_its) its[number] = &evaluator.it(number);
  const std::string blueprint =
      fmt::format("(specialize \"lib-dynamic-impl\" {})",
                  Unparser(node.where, std::move(its)).text_of(body, folder));
  evaluator.libraries.needs_ld_so = node.where;
  LazyLibrary lazy = lazy_library_of(library);
  const std::string source = stubs_source(functions, lazy.imports, blueprint, folder);
  Module stubs = evaluator.compiled({.language = "c", .text = source, .where = node.where}, node);
  evaluator.libraries.lazy[stubs.parts[0].unit->path] = std::move(lazy);
  merge_into(module, std::move(stubs), node);
  return module;
}

}  // namespace omos::modules
