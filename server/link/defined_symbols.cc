// Symbols that the linker itself defines or asks for: those of the request, and section bounds.
#include <algorithm>
#include <array>
#include <unordered_set>

#include "server/link/passes.h"
#include "server/link/resolve.h"

namespace omos::linker {
namespace {

enum class BoundaryKind { start, end, header, text_end, data_end, bss_start, image_end, tls_base };

struct Boundary {
  std::string_view symbol;
  BoundaryKind kind;
  std::string_view section = "";
  uint8_t visibility = STV_HIDDEN;
};

constexpr auto fixed_boundaries = std::to_array<Boundary>({
    {"__ehdr_start", BoundaryKind::header},
    {"__executable_start", BoundaryKind::header},
    {"__dso_handle", BoundaryKind::header},
    {"_GLOBAL_OFFSET_TABLE_", BoundaryKind::start, ".got.plt"},
    {"_DYNAMIC", BoundaryKind::start, ".dynamic"},
    {"__GNU_EH_FRAME_HDR", BoundaryKind::start, ".eh_frame_hdr"},
    {"__preinit_array_start", BoundaryKind::start, ".preinit_array"},
    {"__preinit_array_end", BoundaryKind::end, ".preinit_array"},
    {"__init_array_start", BoundaryKind::start, ".init_array"},
    {"__init_array_end", BoundaryKind::end, ".init_array"},
    {"__fini_array_start", BoundaryKind::start, ".fini_array"},
    {"__fini_array_end", BoundaryKind::end, ".fini_array"},
    {"__rela_iplt_start", BoundaryKind::start, ".rela.iplt"},
    {"__rela_iplt_end", BoundaryKind::end, ".rela.iplt"},
    {"_TLS_MODULE_BASE_", BoundaryKind::tls_base},
    {"etext", BoundaryKind::text_end, "", STV_DEFAULT},
    {"_etext", BoundaryKind::text_end, "", STV_DEFAULT},
    {"__etext", BoundaryKind::text_end, "", STV_DEFAULT},
    {"edata", BoundaryKind::data_end, "", STV_DEFAULT},
    {"_edata", BoundaryKind::data_end, "", STV_DEFAULT},
    {"__bss_start", BoundaryKind::bss_start, "", STV_DEFAULT},
    {"end", BoundaryKind::image_end, "", STV_DEFAULT},
    {"_end", BoundaryKind::image_end, "", STV_DEFAULT},
});

std::optional<Boundary> section_boundary(const Linker& linker, std::string_view symbol) {
  const uint8_t visibility = linker.request.bounds_visibility;
  if (symbol.starts_with("__start_"))
    return Boundary{symbol, BoundaryKind::start, symbol.substr(8), visibility};
  if (symbol.starts_with("__stop_"))
    return Boundary{symbol, BoundaryKind::end, symbol.substr(7), visibility};
  return std::nullopt;
}

void claim(Linker& linker, Symbol& symbol, const Boundary& boundary) {
  CandidateDefinition definition{nullptr, &linker.new_section(0, 1)};
  if (boundary.kind == BoundaryKind::tls_base) definition.type = STT_TLS;
  define(linker, symbol, definition);
  restrict_visibility(symbol, boundary.visibility);
  linker.boundaries.push_back(&symbol);
  linker.uses_got_base |= boundary.section == ".got.plt";
}

bool is_number(const std::string& text) { return text[0] >= '0' && text[0] <= '9'; }

uint64_t parse_number(const std::string& text, const std::string& name) {
  char* end = nullptr;
  const uint64_t value = std::strtoull(text.c_str(), &end, 0);
  if (text.empty() || *end != '\0')
    fail("cannot define {}: `{}` is not a number\n  write NUMBER or SYMBOL[+-NUMBER]", name, text);
  return value;
}

struct BoundaryLocation {
  OutputSection* section;
  uint64_t address;
};

BoundaryLocation locate(const Linker& linker, const Boundary& boundary) {
  BoundaryLocation location{linker.outputs.front(), linker.base_address};
  if (boundary.kind == BoundaryKind::start || boundary.kind == BoundaryKind::end) {
    OutputSection* section = linker.find_output(boundary.section);
    if (section == nullptr) return location;  // an empty range
    return {section, section->address + (boundary.kind == BoundaryKind::end ? section->size : 0)};
  }
  // In an executable, offsets from this base have been turned into ones from the thread pointer.
  if (boundary.kind == BoundaryKind::tls_base)
    return {location.section, linker.shared() ? linker.tls_start : linker.thread_pointer};
  for (OutputSection* section : linker.outputs) {
    const bool zeros = section->type == SHT_NOBITS;
    if (!section->allocated() || (zeros && (section->flags & SHF_TLS) != 0)) continue;
    if (boundary.kind == BoundaryKind::bss_start && zeros) return {section, section->address};
    if (boundary.kind == BoundaryKind::header || (boundary.kind == BoundaryKind::data_end && zeros))
      break;
    if (boundary.kind != BoundaryKind::text_end || (section->flags & SHF_EXECINSTR) != 0)
      location = {section, section->address + section->size};
  }
  return location;
}

void find_entry(Linker& linker) {
  const std::string& wanted = linker.request.entry;
  const std::string name = wanted.empty() ? "_start" : wanted;
  const Symbol* symbol = linker.symbols.find(name);
  if (symbol != nullptr && symbol->defined_here() && !symbol->dead()) {
    linker.entry_address = symbol->address();
  } else if (is_number(name)) {
    linker.entry_address = parse_number(name, "the entry point");
  } else if (!linker.shared() || !wanted.empty()) {
    fail(
        "undefined symbol: {}\n  it is the entry point\n"
        "  add the start-up code (/lib/crt0.o in a blueprint), or name another entry",
        name);
  }
}

}  // namespace

bool is_boundary_name(std::string_view name) {
  return std::ranges::any_of(fixed_boundaries, [&](const Boundary& boundary) {
    return boundary.symbol == name && boundary.visibility == STV_DEFAULT;
  });
}

// The request names symbols too: the entry point, -u, --wrap and --defsym. They are entered before
// any input is read, so that they pull archive members and survive garbage collection as if an
// object had used them.
void enter_requested_names(Linker& linker) {
  const LinkRequest& request = linker.request;
  const auto redirect_name = [&](const std::string& from, const std::string& to) {
    Symbol& symbol = linker.symbol_named(from);
    symbol.redirected = true;
    linker.redirections[&symbol] = &linker.symbol_named(to);
  };
  const auto add_root = [&](std::string_view name, bool search_archives) {
    Symbol& symbol = linker.symbol_named(name);
    symbol.in_object |= search_archives;
    symbol.wanted |= search_archives;
    linker.roots.push_back(&symbol);
  };
  for (const std::string& name : request.wrapped) {
    redirect_name(name, "__wrap_" + name);
    redirect_name("__real_" + name, name);
  }
  for (const std::string& name : request.undefined) add_root(name, true);
  for (const std::string& name : request.required) add_root(name, true);
  for (const auto& [name, expression] : request.defined) {
    add_root(name, true);
    define(linker, linker.symbol_named(name), {});
    const std::string target = expression.substr(0, expression.find_first_of("+-"));
    if (!target.empty() && !is_number(target)) add_root(target, true);
  }
  if (linker.relocatable()) return;
  if (!request.entry.empty()) {
    add_root(request.entry, !is_number(request.entry));
  } else if (!linker.shared()) {
    add_root("_start", true);
  }
  add_root(request.init_function, false);
  add_root(request.fini_function, false);
}

// --defsym may define a name by another symbol, whose definition is known only once all inputs are
// read. This gives those names their values, and reports the required names that nothing defined.
void define_requested_symbols(Linker& linker) {
  for (const auto& [name, expression] : linker.request.defined) {
    Symbol& symbol = linker.symbol_named(name);
    const size_t sign = expression.find_first_of("+-");
    const std::string base = expression.substr(0, sign);
    symbol.value = sign == std::string::npos ? 0 : parse_number(expression.substr(sign), name);
    if (sign == 0) continue;
    if (base.empty() || is_number(base)) {
      symbol.value += parse_number(base, name);
      continue;
    }
    const Symbol& target = linker.symbol_named(base);
    if (!target.defined_here() || (target.common && linker.relocatable()))
      fail("undefined symbol: {}\n  {} is defined by it\n  add the object that defines it", base,
           name);
    symbol.section = target.section;
    symbol.value += target.value;
    symbol.type = target.type;
  }
  for (const std::string& name : linker.request.required)
    if (!linker.symbol_named(name).defined())
      linker.report(fmt::format(
          "undefined symbol: {}\n  it is required\n  add the object or library that defines it",
          name));
}

// Programs find parts of their own image through names that no input defines, such as _end and
// __start_NAME. This defines the ones that are used, so that later passes treat them as any other
// symbol. Their addresses come after layout.
void claim_boundary_symbols(Linker& linker) {
  for (const Boundary& boundary : fixed_boundaries) {
    Symbol* symbol = linker.symbols.find(boundary.symbol);
    if (symbol == nullptr || symbol->defined_here()) continue;
    if (!symbol->in_object && !(symbol->in_library && boundary.visibility == STV_DEFAULT)) continue;
    // Start-up code tells a static executable by the lack of _DYNAMIC.
    if (boundary.section != ".dynamic" || linker.has_dynamic_section())
      claim(linker, *symbol, boundary);
  }
  std::vector<Symbol*> candidates;
  linker.symbols.for_each([&](Symbol& symbol) {
    if (symbol.in_object && !symbol.defined_here() && section_boundary(linker, symbol.name()))
      candidates.push_back(&symbol);
  });
  if (candidates.empty()) return;
  std::unordered_set<std::string_view> sections;
  for (const auto& file : linker.objects)
    for (const InputSection& section : file->sections)
      if (section.alive && section.stem == 0 && !section.name().starts_with('.'))
        sections.insert(section.name());
  for (Symbol* symbol : candidates)
    if (const Boundary boundary = *section_boundary(linker, symbol->name());
        sections.contains(boundary.section))
      claim(linker, *symbol, boundary);
}

// Symbols such as _end mark the edges of sections, which have only now got their addresses. This
// gives those symbols their values, and finds the entry point's.
void place_boundary_symbols(Linker& linker) {
  for (Symbol* symbol : linker.boundaries) {
    const auto* fixed =
        std::find_if(fixed_boundaries.begin(), fixed_boundaries.end(),
                     [&](const Boundary& boundary) { return boundary.symbol == symbol->name(); });
    const BoundaryLocation location =
        locate(linker, fixed != fixed_boundaries.end() ? *fixed
                                                       : *section_boundary(linker, symbol->name()));
    symbol->section->output = location.section;
    symbol->section->offset = location.address - location.section->address;
  }
  find_entry(linker);
}

}  // namespace omos::linker
