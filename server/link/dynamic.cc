// Writes .interp and .dynamic, which tell ld.so where everything else is.
#include <algorithm>

#include "base/text.h"
#include "server/link/dynamic_symbols.h"
#include "server/link/passes.h"

namespace omos::linker {
namespace {

// A value, or the address of a section or symbol, which layout has yet to choose.
struct PendingDynamicEntry {
  int64_t tag;
  uint64_t value = 0;
  const OutputSection* section = nullptr;
  const Symbol* symbol = nullptr;
  bool is_size = false;  // of the section
};

void add_names(const Linker& linker, DynamicStrings& strings,
               std::vector<PendingDynamicEntry>& tags) {
  const LinkRequest& request = linker.request;
  for (const auto& library : linker.libraries) {
    if (!library->needed) continue;
    const uint32_t name = strings.add(library->soname);
    if (std::none_of(tags.begin(), tags.end(),
                     [&](const PendingDynamicEntry& tag) { return tag.value == name; }))
      tags.push_back({DT_NEEDED, name});
  }
  if (!request.soname.empty()) tags.push_back({DT_SONAME, strings.add(request.soname)});
  // ld.so reads only one tag of each kind of auditor, and those of no library.
  std::map<int64_t, std::vector<std::string>> auditors;
  const auto add_auditors = [&](int64_t tag, std::string_view list) {
    for (const std::string& name : split(list, ":"))
      if (std::ranges::count(auditors[tag], name) == 0) auditors[tag].push_back(name);
  };
  for (const auto& [tag, name] : request.dynamic_names) {
    if (tag == DT_AUDIT || tag == DT_DEPAUDIT) {
      add_auditors(tag, name);
    } else {
      tags.push_back({tag, strings.add(name)});
    }
  }
  for (const auto& library : linker.libraries)
    if (library->needed) add_auditors(DT_DEPAUDIT, library->auditors);
  for (const auto& [tag, names] : auditors) tags.push_back({tag, strings.add(join(names, ":"))});
  if (request.run_path && linker.binds_at_run_time())
    tags.push_back({request.new_dtags ? DT_RUNPATH : DT_RPATH, strings.add(*request.run_path)});
}

void add_tables(Linker& linker, std::vector<PendingDynamicEntry>& tags) {
  const auto function = [&](int64_t tag, const std::string& name) {
    const Symbol* symbol = linker.symbols.find(name);
    if (symbol != nullptr && symbol->defined_here() && !symbol->dead())
      tags.push_back({tag, 0, nullptr, symbol});
  };
  const auto table = [&](std::string_view name, int64_t tag, int64_t size_tag = DT_NULL) {
    const OutputSection* section = linker.find_output(name);
    if (section == nullptr || !section->allocated()) return false;
    tags.push_back({tag, 0, section});
    if (size_tag != DT_NULL) tags.push_back({size_tag, 0, section, nullptr, true});
    return true;
  };
  function(DT_INIT, linker.request.init_function);
  function(DT_FINI, linker.request.fini_function);
  table(".preinit_array", DT_PREINIT_ARRAY, DT_PREINIT_ARRAYSZ);
  table(".init_array", DT_INIT_ARRAY, DT_INIT_ARRAYSZ);
  table(".fini_array", DT_FINI_ARRAY, DT_FINI_ARRAYSZ);
  table(".hash", DT_HASH);
  table(".gnu.hash", DT_GNU_HASH);
  table(".dynstr", DT_STRTAB, DT_STRSZ);
  table(".dynsym", DT_SYMTAB);
  tags.push_back({DT_SYMENT, sizeof(Elf64_Sym)});
  table(".got.plt", DT_PLTGOT);
  if (table(".rela.plt", DT_JMPREL, DT_PLTRELSZ)) tags.push_back({DT_PLTREL, DT_RELA});
  if (table(".rela.dyn", DT_RELA, DT_RELASZ)) tags.push_back({DT_RELAENT, sizeof(Elf64_Rela)});
  if (linker.relative_count != 0) tags.push_back({DT_RELACOUNT, linker.relative_count});
  if (table(".relr.dyn", DT_RELR, DT_RELRSZ)) tags.push_back({DT_RELRENT, sizeof(uint64_t)});
  table(".gnu.version", DT_VERSYM);
  if (table(".gnu.version_d", DT_VERDEF)) tags.push_back({DT_VERDEFNUM, tags.back().section->info});
  if (table(".gnu.version_r", DT_VERNEED))
    tags.push_back({DT_VERNEEDNUM, tags.back().section->info});
}

void add_flags(const Linker& linker, std::vector<PendingDynamicEntry>& tags) {
  const LinkRequest& request = linker.request;
  uint64_t flags = 0;
  uint64_t flags_1 = request.dynamic_flags_1;
  if (request.bind_now) {
    flags |= DF_BIND_NOW;
    flags_1 |= DF_1_NOW;
  }
  if ((flags_1 & DF_1_ORIGIN) != 0) flags |= DF_ORIGIN;
  if (linker.has_static_tls) flags |= DF_STATIC_TLS;
  if (linker.shared() && request.symbolic == Symbolic::all) flags |= DF_SYMBOLIC;
  if (request.kind == OutputKind::pie) flags_1 |= DF_1_PIE;
  if (linker.has_text_relocations) {
    flags |= DF_TEXTREL;
    tags.push_back({DT_TEXTREL});
  }
  if (flags != 0) tags.push_back({DT_FLAGS, flags});
  if (flags_1 != 0) tags.push_back({DT_FLAGS_1, flags_1});
  if (!linker.shared()) tags.push_back({DT_DEBUG});
}

}  // namespace

// ld.so reads no section headers. This makes what it reads instead: its own path, the dynamic
// symbols with their hash and version tables, and .dynamic, which lists those tables and the needed
// libraries.
void make_dynamic_sections(Linker& linker) {
  if (!linker.has_dynamic_section()) return;
  const std::string& interpreter = linker.request.interpreter;
  if (!linker.shared() && !linker.is_static() && !interpreter.empty() &&
      linker.find_output(".interp") == nullptr)
    linker.new_output(".interp", SHT_PROGBITS, SHF_ALLOC).append(interpreter + '\0');

  OutputSection& dynstr = linker.new_output(".dynstr", SHT_STRTAB, SHF_ALLOC);
  DynamicStrings strings(dynstr);
  std::vector<PendingDynamicEntry> tags;
  add_names(linker, strings, tags);
  make_dynamic_symbols(linker, strings, dynstr);
  for (OutputSection* relocations : {linker.made.rela_dyn, linker.made.rela_plt})
    if (relocations != nullptr) relocations->link = linker.made.dynsym;
  add_tables(linker, tags);
  add_flags(linker, tags);
  tags.resize(tags.size() + linker.request.spare_dynamic_tags, {DT_NULL});

  OutputSection& dynamic =
      linker.new_output(".dynamic", SHT_DYNAMIC, SHF_ALLOC | SHF_WRITE, 8, sizeof(Elf64_Dyn));
  linker.made.dynamic = &dynamic;
  dynamic.link = &dynstr;
  dynamic.append((tags.size() + 1) * sizeof(Elf64_Dyn), [tags](uint8_t* out) {
    std::vector<Elf64_Dyn> entries;
    for (const PendingDynamicEntry& tag : tags) {
      uint64_t value = tag.value;
      if (tag.section != nullptr && tag.section->discarded) continue;
      if (tag.section != nullptr) value = tag.is_size ? tag.section->size : tag.section->address;
      if (tag.symbol != nullptr) value = tag.symbol->address();
      entries.push_back({tag.tag, {value}});
    }
    std::ranges::copy(encode_dynamic_entries(entries), out);
  });
}

}  // namespace omos::linker
