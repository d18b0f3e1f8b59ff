// Symbols that the linker itself defines or asks for: those of the request, and section bounds.
#include <algorithm>
#include <array>
#include <unordered_set>

#include "server/link/passes.h"
#include "server/link/resolve.h"
#include "server/link/script/matching.h"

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
  linker.names_got_base |= boundary.section == ".got.plt";
}

struct BoundaryLocation {
  OutputSection* section;
  uint64_t address;
};

BoundaryLocation locate(const Linker& linker, const Boundary& boundary) {
  BoundaryLocation location{linker.outputs.front(), linker.base_address};
  if (boundary.kind == BoundaryKind::start || boundary.kind == BoundaryKind::end) {
    OutputSection* section = linker.find_output(boundary.section);
    if (section == nullptr) section = find_described(linker, boundary.section);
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

const std::string& requested_entry(const LinkRequest& request) {
  return request.entry.empty() ? request.script_entry : request.entry;
}

// It is GNU ld's default script that names _start.
const char* default_entry(const Linker& linker) {
  return linker.script.replaces_default() ? "start" : "_start";
}

std::optional<uint64_t> as_number(const std::string& text) {
  char* end = nullptr;
  const uint64_t value = std::strtoull(text.c_str(), &end, 0);
  return !text.empty() && *end == '\0' ? std::optional(value) : std::nullopt;
}

}  // namespace

void add_root(Linker& linker, std::string_view name, bool search_archives) {
  Symbol& symbol = linker.symbol_named(name);
  symbol.in_object |= search_archives;
  symbol.wanted |= search_archives;
  linker.roots.push_back(&symbol);
}

// Under a script, the headers may lie in no segment.
void check_header_symbol(Linker& linker) {
  Symbol* symbol = linker.symbols.find("__ehdr_start");
  if (std::ranges::count(linker.boundaries, symbol) == 0 ||
      std::ranges::any_of(linker.segments, [](const Elf64_Phdr& segment) {
        return segment.p_type == PT_LOAD && segment.p_offset == 0;
      }))
    return;
  if (symbol->strong_reference || symbol->wanted || linker.position_independent())
    fail(
        "undefined symbol: __ehdr_start\n  no segment holds the headers\n  add SIZEOF_HEADERS to "
        "the script's first address");
  symbol->section = nullptr;
}

void find_entry(Linker& linker) {
  const std::string& wanted = requested_entry(linker.request);
  const std::string name = wanted.empty() ? default_entry(linker) : wanted;
  const Symbol* symbol = linker.symbols.find(name);
  if (symbol != nullptr && symbol->defined_here() && !symbol->dead()) {
    linker.entry_address = symbol->address();
  } else if (const std::optional<uint64_t> number = as_number(name)) {
    linker.entry_address = *number;
  } else if (wanted.empty() && !linker.shared() && linker.lays_out_by_hand()) {
    const OutputSection* text = linker.find_output(".text");
    linker.entry_address = text != nullptr ? text->address : 0;
  } else if (!linker.shared() || !wanted.empty()) {
    fail(
        "undefined symbol: {}\n  it is the entry point\n"
        "  add the start-up code (/lib/crt0.o in a blueprint), or name another entry",
        name);
  }
}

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
  for (const std::string& name : request.wrapped) {
    redirect_name(name, "__wrap_" + name);
    redirect_name("__real_" + name, name);
  }
  for (const std::string& name : request.undefined) add_root(linker, name, true);
  for (const std::string& name : request.required) add_root(linker, name, true);
  enter_script_names(linker);
  if (const std::string& entry = requested_entry(request); !entry.empty()) {
    add_root(linker, entry, !as_number(entry));
  } else if (!linker.shared() && !linker.relocatable()) {
    add_root(linker, default_entry(linker), !linker.script.replaces_default());
  }
  if (linker.relocatable()) return;
  add_root(linker, request.init_function, false);
  add_root(linker, request.fini_function, false);
}

void check_required_symbols(Linker& linker) {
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
  if (linker.request.exports_data_bounds && !linker.script.replaces_default())
    for (const char* name : {"_edata", "__bss_start", "_end"})
      linker.symbols.intern(name).in_object = true;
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
      if (section.alive && section.stem == 0 && section.rule == no_index &&
          !section.name().starts_with('.'))
        sections.insert(section.name());
  for (const OutputRule& rule : linker.script.outputs) sections.insert(rule.name);
  for (Symbol* symbol : candidates)
    if (const Boundary boundary = *section_boundary(linker, symbol->name());
        sections.contains(boundary.section))
      claim(linker, *symbol, boundary);
}

// Symbols such as _end mark the edges of sections, which have only now got their addresses. This
// gives those symbols their values.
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
}

}  // namespace omos::linker
