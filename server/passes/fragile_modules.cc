// The marks by which fragile modules are known.
#include "server/passes/fragile_modules.h"

#include <sys/syscall.h>

#include <algorithm>
#include <array>

#include "server/arch/constant_calls.h"
#include "server/passes/module_texts.h"

namespace omos {
namespace {

using namespace std::string_view_literals;

// FIPS modules that hash their code in memory. Those that hash their file notice nothing.
constexpr std::array self_check_symbols{
    "BORINGSSL_bcm_text_start"sv, "BORINGSSL_integrity_test"sv,  // BoringSSL and AWS-LC
    "FIPS_incore_fingerprint"sv,  "FIPS_text_start"sv,           // OpenSSL's FIPS object module
    "wolfCrypt_FIPS_first"sv,     "wolfCrypt_GetCoreHash_fips"sv,
    "SymCryptModuleInit"sv,
};
// BoringSSL's name for the check, which stays when a program links it in and hides its symbols.
constexpr std::string_view self_check_text = "FIPS integrity test\0"sv;
constexpr std::string_view go_build_info = "\xff Go buildinf:";

constexpr std::array got_patcher_symbols{
    "gotcha_wrap"sv,      "plthook_replace"sv, "ucm_reloc_modify"sv,
    "heaptrack_inject"sv, "xhook_register"sv,  "elf_hook"sv,
};

bool defines_any(const ElfModule& module, std::span<const std::string_view> names) {
  for (const std::string_view name : names)
    if (module.find_definition(name)) return true;
  return false;
}

bool imports_any(const ElfModule& module, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(module.imports(), [&](const DynamicSymbol& symbol) {
    return std::ranges::count(names, symbol.name) != 0;
  });
}

bool segments_hold(const ElfModule& module, bool writable, std::string_view text) {
  return module.remembered<ModuleTexts>().holds(text, writable);
}

// A place where a module holds "/NAME".
struct Mention {
  bool follows_self = false;  // or "elf": a compiler may copy a path as two overlapping words
  bool is_whole = false;      // it follows all of "self"
  bool ends_string = false;   // Rust's strings do not end in a NUL
};

std::vector<Mention> mentions_of(const ElfModule& module, std::string_view name) {
  std::vector<Mention> found;
  for (const auto [before, after] : module.remembered<ModuleTexts>().find(fmt::format("/{}", name)))
    found.push_back({before.ends_with("elf"), before.ends_with("self"), after.starts_with('\0')});
  return found;
}

// Whether it holds /proc/self/NAME in parts, which a search for the whole path would miss.
bool holds_path_in_parts(const ElfModule& module, std::string_view name) {
  const auto holds = [&](std::string_view text) { return segments_hold(module, false, text); };
  // A compiler copies a short string as immediates: first "/proc/se", then 4 or 8 bytes more.
  if (holds("/proc/se") && holds(fmt::format("lf/{}", name.front())) &&
      !holds(fmt::format("self/{}", name.front())))
    return true;
  // The components of a path, as in path("/proc") / "self" / name.
  return (holds("/proc/self\0"sv) || (holds("/proc\0"sv) && holds("\0self\0"sv))) &&
         holds(fmt::format("{0}{1}{0}", '\0', name));
}

// Whether it calls libc's `syscall` just after loading this number.
bool makes_system_call(const ElfModule& module, uint32_t number) {
  if (!imports_any(module, {"syscall"})) return false;
  std::vector<uint64_t> slots;
  for (const Elf64_Phdr& segment : module.segments())
    if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0)
      std::ranges::copy(arch::slots_called_with(module.bytes_at(segment.p_vaddr, segment.p_filesz),
                                                segment.p_vaddr, number),
                        std::back_inserter(slots));
  for (const auto table : {module.relocations(), module.plt_relocations()})
    for (const Elf64_Rela& relocation : table)
      if (std::ranges::count(slots, relocation.r_offset) != 0 &&
          module.symbol(ELF64_R_SYM(relocation.r_info)).name == "syscall")
        return true;
  return false;
}

struct MemoryLocking {
  explicit MemoryLocking(const ElfModule& module)
      : is_possible(imports_any(module, {"mlockall"}) || makes_system_call(module, SYS_mlockall) ||
                    (imports_any(module, {"dlsym", "dlvsym"}) &&
                     segments_hold(module, false, "\0mlockall\0"sv))) {}

  bool is_possible;
};

}  // namespace

void scan_for_signs(const ElfModule& module) {
  module.remembered<ModuleTexts>();
  module.remembered<MemoryLocking>();
}

bool is_go_program(const ElfModule& module) { return segments_hold(module, true, go_build_info); }

std::optional<std::string> why_code_must_not_change(const ElfModule& module) {
  if (is_go_program(module)) return "Go reads its own instructions";
  if (defines_any(module, self_check_symbols) || segments_hold(module, false, self_check_text))
    return "it checks its own code (FIPS)";
  return std::nullopt;
}

bool may_lock_memory(const ElfModule& module) {
  return module.remembered<MemoryLocking>().is_possible;
}

bool may_advise_on_memory(const ElfModule& module) {
  return imports_any(module, {"madvise", "posix_madvise", "process_madvise", "syscall"});
}

bool may_open_libraries(const ElfModule& module) {
  return imports_any(module, {"dlopen", "dlmopen"});
}

bool may_raise_limits(const ElfModule& module) {
  return imports_any(module, {"setrlimit", "setrlimit64", "prlimit", "prlimit64"});
}

bool names_proc_file(const ElfModule& module, std::string_view name) {
  const auto is_path = [](Mention mention) { return mention.follows_self || mention.ends_string; };
  return std::ranges::any_of(mentions_of(module, name), is_path) ||
         holds_path_in_parts(module, name);
}

MapsUse use_of_own_maps(const ElfModule& module) {
  if (module.soname() == "libc.so.6") return MapsUse::nothing;  // but the stack
  if (!names_proc_file(module, "maps")) return MapsUse::nothing;
  const std::vector<Mention> mentions = mentions_of(module, "maps");
  // gnulib's report of a stack overflow, as in grep and diff, too looks only for the stack.
  if (mentions.size() == 1 && imports_any(module, {"sigaltstack"}) &&
      segments_hold(module, false, "program error\0"sv))
    return MapsUse::nothing;
  // Rust's standard library copies the path in words, and looks up only the executable's base.
  if (mentions.size() == 1 && mentions[0].follows_self && !mentions[0].is_whole &&
      segments_hold(module, false, "RUST_BACKTRACE"))
    return MapsUse::executable_header;
  if (std::ranges::any_of(mentions, &Mention::follows_self) || holds_path_in_parts(module, "maps"))
    return MapsUse::files;
  // The path is put together, as from "/proc/%d/maps". A debugger does so for other processes.
  const bool is_own =
      !imports_any(module, {"ptrace"}) && segments_hold(module, false, "/proc/") &&
      (imports_any(module, {"getpid", "gettid"}) || segments_hold(module, false, "self\0"sv));
  return is_own ? MapsUse::files : MapsUse::nothing;
}

bool patches_got_slots(const ElfModule& module) { return defines_any(module, got_patcher_symbols); }

}  // namespace omos
