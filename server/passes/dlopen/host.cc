// A quick image and the full one that replaces it give the same description, and so share sets.
#include "server/passes/dlopen/host.h"

#include <algorithm>

#include "base/digest.h"
#include "proto/slot_patchers.h"
#include "server/passes/bind/verify.h"
#include "server/passes/fragile_modules.h"
#include "server/passes/plan.h"

namespace omos {
namespace {

Bytes table_of(const ElfModule& module, int64_t tag, uint64_t size) {
  const std::optional<uint64_t> address = module.dynamic_value(tag);
  return address ? module.bytes_at(*address, size) : Bytes();
}

Bytes symbol_table(const ElfModule& module) {
  return table_of(module, DT_SYMTAB, module.count_symbols() * sizeof(Elf64_Sym));
}

// By `split`, or by a plugin pass.
bool have_symbols_moved(const Program& program, const Image& image, const ImageModule& module) {
  if (module.split_data.size() != 0) return true;
  if (program.plugin_passes.empty()) return false;
  const Bytes table = symbol_table(*module.elf);
  const Address start = module.base + module.elf->dynamic_value(DT_SYMTAB).value_or(0);
  return !std::ranges::equal(table, image.bytes(start, table.size()));
}

// libc and the unwinder have their own reasons to look at modules.
bool may_inspect_plugins(const ImageModule& module) {
  const ElfModule& elf = *module.elf;
  if (module.is_interpreter || elf.soname() == "libc.so.6" || elf.soname() == "libgcc_s.so.1")
    return false;
  // An executable has its own copy of _r_debug.
  return patches_got_slots(elf) || use_of_own_maps(elf) == MapsUse::files ||
         elf.find_definition("_r_debug") ||
         std::ranges::any_of(elf.imports(), [](const DynamicSymbol& import) {
           return launch::lists_modules(import.name.c_str());
         });
}

void add_choices(const Image& image, const ImageModule& module,
                 records::PluginHost::Module& described) {
  std::set<uint64_t> resolvers;
  for (const DynamicSymbol& symbol : module.elf->definitions())
    if (symbol.type == STT_GNU_IFUNC) resolvers.insert(symbol.value);
  for (const uint64_t resolver : resolvers) {
    const Address choice = image.resolve_ifunc(module.base + resolver);
    if (!module.span.contains(choice)) continue;  // it is in the vDSO
    described.add_resolvers(resolver);
    described.add_choices(choice - module.base);
  }
}

void add_occupied(const Image& image, records::PluginHost& host) {
  std::vector<Range> ranges = image.memory_ranges();
  for (Range& range : ranges)
    for (const ImageModule& module : image.modules)
      if (module.span.start == range.start &&
          (module.split_data.size() != 0 || module.span.size() >= least_huge_code))
        range.start = {align_down(range.start.value, huge_page_size)};  // it may be padded
  std::ranges::sort(ranges, {}, &Range::start);
  records::PluginHost::Span* last = nullptr;
  for (const Range range : ranges) {
    if (last == nullptr || last->end() < range.start.value) {
      last = host.add_occupied();
      last->set_start(range.start.value);
    }
    last->set_end(std::max(last->end(), align_up(range.end.value, page_size)));
  }
}

}  // namespace

std::string symbols_digest(const ElfModule& module) {
  return digest_of_stream([&](const auto& hash) {
    const Bytes symbols = symbol_table(module);
    hash(symbols);
    hash(table_of(module, DT_STRTAB, module.dynamic_value(DT_STRSZ).value_or(0)));
    hash(table_of(module, DT_VERSYM, symbols.size() / sizeof(Elf64_Sym) * sizeof(Elf64_Versym)));
    for (const SymbolVersion& version : module.versions())
      hash(bytes_of(fmt::format("{} {} {}\n", version.name, version.index, version.hidden)));
  });
}

records::PluginHost describe_host(const Program& program, const Image& image,
                                  const std::vector<std::string>& variables) {
  records::PluginHost host;
  for (const ImageModule& module : image.modules) {
    records::PluginHost::Module& described = *host.add_modules();
    // A split copy is gone after the build.
    const auto elf = module.split_data.size() != 0 ? module.original_elf() : module.elf;
    described.set_path(elf->path());
    described.set_symbols_digest(symbols_digest(*elf));
    described.set_base(module.base.value);
    described.set_has_moved_symbols(have_symbols_moved(program, image, module));
    if (!described.has_moved_symbols() && has_resolvers_of_glibc(*elf))
      add_choices(image, module, described);
  }
  add_occupied(image, host);
  for (const Pass pass :
       {Pass::skip_empty, Pass::direct_calls, Pass::concatenate, Pass::hugepages}) {
    const auto is_off = [&](const ImageModule& module) {
      return !passes_for(program, module.real_path).has(pass);
    };
    if (std::ranges::any_of(image.modules, is_off) ||
        (pass == Pass::hugepages && may_lock_memory(*image.executable().elf)))
      host.add_switches(std::string(row_of(pass).switch_name));
  }
  if (const auto found = std::ranges::find_if(image.modules, may_inspect_plugins);
      found != image.modules.end())
    host.set_inspector(name_of(found->path));
  host.set_reads_maps(use_of_own_maps(*image.executable().elf) == MapsUse::files);
  for (const std::string& path : program.named_plugins) host.add_named(path);
  host.set_library_path(Evaluation{.variables = variables}.variable("LD_LIBRARY_PATH"));
  return host;
}

}  // namespace omos
