// Links a module's objects as a shared library, and programs against such libraries.
#include <algorithm>

#include "base/text.h"
#include "cache/derived.h"
#include "server/emit/emitter.h"

namespace omos::modules {
namespace {

constexpr uint64_t usual_executable_base = 0x400000;
constexpr uint64_t executable_room = 256 << 20;

// An executable without an interpreter or an entry differs from a library that is loaded where it
// was linked only in its type, and in how it reaches thread-local and other modules' variables.
void ask_for_fixed_library(LinkRequest& request) {
  request.kind = OutputKind::executable;
  request.interpreter.clear();
  request.entry = "0";
  request.export_all = true;
  request.allow_undefined = true;
  request.copy_relocations = false;
}

std::string retyped_as_library(Bytes file) {
  auto header = load<Elf64_Ehdr>(file);
  header.e_type = ET_DYN;
  return std::string(text_of(file)).replace(0, sizeof header, record_text(header));
}

// Links a lazy library as its first call will, so that a fault shows now and not in mid-run.
void try_linking(Module library, const Node& node, Evaluator& evaluator) {
  evaluator.add_library_runtime(library, node);
  LibraryShape shape{.name = "loadable"};
  Emitter(std::move(library), node, evaluator).link_loadable(shape);
}

}  // namespace

bool is_runtime(const Unit& unit) {
  const std::string name = name_of(unit.path);
  if (unit.is_stock()) return unit.is_c_library() || unit.is_interpreter();
  if (unit.is_object())
    return name == "crt1.o" || name == "crti.o" || name == "crtn.o" ||
           name.starts_with("crtbegin") || name.starts_with("crtend");
  return name == "libc.a" || name == "libc_nonshared.a" || name == "libgcc.a" ||
         name == "libgcc_eh.a" || name == "libstdc++.a" || name == "libmvec.a" ||
         name.starts_with("libm-");
}

// Nothing refers to a library's entry points yet.
void Emitter::take_archives_whole(LinkRequest& request) const {
  std::set<std::string> archives;
  for (const Part& part : module_.parts)
    if (part.unit->kind == FileKind::archive && !is_runtime(*part.unit))
      archives.insert(part.unit->path);
  for (LinkInput& input : request.inputs) input.whole_archive = archives.contains(input.path);
}

std::string Emitter::link_library(const LibraryShape& shape) {
  if (const Part* executable = module_.executable())
    fail_at(executable->origin->where, executable->label() + " is a program, not a library",
            "name objects, archives and shared libraries");
  if (!views_.edits.empty())
    throw LayoutErrorAt(where_,
                        fmt::format("the operators change {}, which this library only needs",
                                    views_.edits.begin()->first->label()),
                        "apply them to the objects alone, or name the library's archive");
  LinkRequest request = link_request(nullptr);
  request.kind = OutputKind::shared;
  request.base_address = shape.base_address;
  request.data_address = shape.data_address;
  request.symbolic = shape.symbolic;
  if (shape.is_fixed) ask_for_fixed_library(request);
  take_archives_whole(request);
  if (shape.further_input) request.inputs.push_back(*shape.further_input);
  const std::string suffix = shape.name + ".so";
  if (!shape.is_fixed) return link_or_explain(request, suffix);

  const ElfModule linked(link_or_explain(request));
  if (linked.segment(PT_TLS) != nullptr)
    throw LayoutErrorAt(where_, "it has thread-local variables", "compile it with -fPIC");
  return cache::DerivedFiles(evaluator_.evaluation().derived_folder)
      .add(retyped_as_library(linked.bytes()), suffix);
}

std::string Emitter::link_loadable(LibraryShape& shape) {
  try {
    shape.symbolic = Symbolic::functions;
    return link_library(shape);
  } catch (const LayoutError&) {
    // Code compiled for a PIE reaches its own variables directly.
    shape.symbolic = Symbolic::all;
    return link_library(shape);
  }
}

void Emitter::check_libraries() const {
  const LibraryRecords& records = evaluator_.libraries;
  if (!records.needs_ld_so) return;
  const std::set<std::string> defined = module_.defined_names();
  for (const Part& part : module_.parts) {
    if (name_of(part.unit->path) == "libc.a" && module_.executable() == nullptr)
      fail_at(*records.needs_ld_so,
              "a program with the static C library cannot have a shared library",
              "use /lib/libc, or merge the library as it is");
    const auto fixed = records.fixed.find(part.unit->real_path);
    if (fixed != records.fixed.end()) check_fixed_library(part, fixed->second);
    const auto library = records.lazy.find(part.unit->path);
    if (library != records.lazy.end()) check_lazy_library(part, library->second, defined);
    if (part.unit->kind == FileKind::archive) continue;
    for (const auto& [symbol, facts] : part.unit->symbols()) {
      const auto lazy = records.lazy_variables.find(part.binding(symbol).reference);
      if (lazy != records.lazy_variables.end() && !defined.contains(lazy->first))
        fail_at(
            lazy->second,
            fmt::format("{} uses {}, a variable of this \"lib-dynamic\" library", part.label(),
                        demangled(lazy->first)),
            "reach it through a function, define it in the program, or use \"lib-constrained\"");
    }
  }
  for (const Part& part : module_.parts)
    if (const auto library = records.lazy.find(part.unit->path); library != records.lazy.end())
      try_linking(library->second.module, *part.origin, evaluator_);
}

// A library's own link leaves undefined symbols to its client, which is now known.
void Emitter::check_library_imports(const std::string& linked) const {
  const auto& libraries = evaluator_.libraries.constrained;
  if (libraries.empty()) return;
  std::set<std::string> defined = module_.defined_names();
  if (!linked.empty()) {
    const ElfModule client(linked);  // has what the linker itself defines, such as _end
    for (const DynamicSymbol& symbol : client.definitions()) defined.insert(symbol.name);
  }
  for (const Part& part : module_.parts) {
    const auto library = libraries.find(part.unit->real_path);
    if (library == libraries.end()) continue;
    for (const DynamicSymbol& import : part.unit->elf().imports()) {
      if (import.binding != STB_GLOBAL || !import.version.empty()) continue;
      const std::string name = part.binding(import.name).reference;
      if (!is_private(name) && !defined.contains(name))
        fail_at(part.origin->where,
                fmt::format("undefined symbol {}, referenced by the library {}", demangled(name),
                            library->second),
                "merge a module that defines it, into the library or into its client");
    }
  }
}

// The library is linked later and alone, where no operator around its stubs reaches it.
void Emitter::check_lazy_library(const Part& stubs, const LazyLibrary& library,
                                 const std::set<std::string>& defined) const {
  constexpr std::string_view remedy =
      "apply it inside the specialization, or use \"lib-constrained\"";
  for (const auto& [symbol, binding] : stubs.changes) {
    const Location& where = binding.history.empty() ? where_ : binding.history.back()->where;
    if (library.imports.contains(symbol) && binding.reference != symbol)
      fail_at(where,
              fmt::format("this cannot rebind the references of a \"lib-dynamic\" library to {}",
                          demangled(symbol)),
              remedy);
    if (binding.shows(binding.reference)) continue;
    const bool ld_so_rebinds = binding.reference == symbol && defined.contains(symbol);
    if (library.own_calls.contains(symbol) ||
        (library.dynamic_calls.contains(symbol) && !ld_so_rebinds))
      fail_at(where,
              fmt::format("this cannot rebind a \"lib-dynamic\" library's own calls of {}",
                          demangled(symbol)),
              remedy);
  }
}

// Its own code holds its own addresses, so neither it nor a variable of it can be elsewhere.
void Emitter::check_fixed_library(const Part& library, Range span) const {
  if (!library.constraints || library.constraints->required.text != span.start)
    fail_at(library.origin->where,
            "this library is not position-independent, and is linked for another address",
            "put the constraint directly around it");
  for (const auto& [symbol, binding] : library.changes)
    if (const auto facts = library.unit->symbols().find(symbol);
        facts != library.unit->symbols().end() && facts->second.defined &&
        !binding.shows(binding.reference))
      fail_at(library.origin->where,
              fmt::format("this library is not position-independent, and stays bound to its own {}",
                          demangled(symbol)),
              "apply the operator inside the specialization, or compile the library with -fPIC");
  const Part* executable = module_.executable();
  for (size_t index = 0; executable != nullptr && index < executable->unit->roles().size();
       ++index) {
    const std::string& name = executable->unit->elf().symbols()[index].name;
    const auto facts = library.unit->symbols().find(name);
    if (executable->unit->roles()[index].copy && facts != library.unit->symbols().end() &&
        facts->second.defined)
      fail_at(library.origin->where,
              fmt::format("{} has its own copy of this library's variable {}", executable->label(),
                          demangled(name)),
              "compile the library with -fPIC");
  }
}

bool Emitter::bind_to_fixed_libraries(LinkRequest& request) const {
  std::set<std::string> own;
  std::vector<Range> spans;
  for (const Part& part : module_.parts)
    if (part.unit->is_object()) own.merge(Module{{part}}.defined_names());
  for (const Part& part : module_.parts) {
    const auto fixed = evaluator_.libraries.fixed.find(part.unit->real_path);
    if (fixed == evaluator_.libraries.fixed.end()) continue;
    spans.push_back(fixed->second);
    const std::vector<DynamicSymbol>& symbols = part.unit->elf().symbols();
    for (size_t index = 0; index < symbols.size(); ++index) {
      if (symbols[index].type == STT_GNU_IFUNC) continue;
      for (const Alias& alias : part.binding(index).names) {
        if (own.insert(alias.name).second)
          request.defined.emplace_back(alias.name, fmt::format("{:#x}", symbols[index].value));
        else if (symbols[index].binding == STB_GLOBAL)
          fail_at(part.origin->where,
                  fmt::format("duplicate symbol {}: this library is bound to its own, and the "
                              "program has another",
                              demangled(alias.name)),
                  "hide or rename one, or compile the library with -fPIC");
      }
    }
  }
  std::ranges::sort(spans, {}, &Range::start);
  Address base{usual_executable_base};
  for (const Range span : spans)
    if (span.overlaps({base, base + executable_room}))
      base = {align_up(span.end.value, huge_page_size)};
  if (!spans.empty()) request.base_address = base.value;
  return !spans.empty();
}

}  // namespace omos::modules
