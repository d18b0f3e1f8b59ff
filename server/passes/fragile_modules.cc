// The marks by which fragile modules are known.
#include "server/passes/fragile_modules.h"

#include <algorithm>
#include <array>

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
  return std::ranges::any_of(module.segments(), [&](const Elf64_Phdr& segment) {
    if (segment.p_type != PT_LOAD || ((segment.p_flags & PF_W) != 0) != writable) return false;
    const Bytes bytes = module.bytes_at(segment.p_vaddr, segment.p_filesz);
    return !bytes.empty() && ::memmem(bytes.data(), bytes.size(), text.data(), text.size());
  });
}

// What stands in front of each "/maps" in its constants and code, up to 8 bytes of it.
std::vector<std::string_view> texts_before_maps(const ElfModule& module) {
  constexpr std::string_view name = "/maps";
  std::vector<std::string_view> found;
  for (const Elf64_Phdr& segment : module.segments()) {
    if (segment.p_type != PT_LOAD || segment.p_filesz == 0) continue;
    std::string_view rest = text_of(module.bytes_at(segment.p_vaddr, segment.p_filesz));
    while (const void* match = ::memmem(rest.data(), rest.size(), name.data(), name.size())) {
      const size_t offset = static_cast<const char*>(match) - rest.data();
      const size_t size = std::min<size_t>(offset, 8);
      found.push_back(rest.substr(offset - size, size));
      rest.remove_prefix(offset + name.size());
    }
  }
  return found;
}

}  // namespace

bool is_go_program(const ElfModule& module) { return segments_hold(module, true, go_build_info); }

std::optional<std::string> why_code_must_not_change(const ElfModule& module) {
  if (is_go_program(module)) return "Go reads its own instructions";
  if (defines_any(module, self_check_symbols) || segments_hold(module, false, self_check_text))
    return "it checks its own code (FIPS)";
  return std::nullopt;
}

bool may_lock_memory(const ElfModule& module) {
  return imports_any(module, {"mlockall"}) || (imports_any(module, {"dlsym", "dlvsym"}) &&
                                               segments_hold(module, false, "\0mlockall\0"sv));
}

bool may_advise_on_memory(const ElfModule& module) {
  return imports_any(module, {"madvise", "posix_madvise", "process_madvise", "syscall"});
}

bool may_raise_limits(const ElfModule& module) {
  return imports_any(module, {"setrlimit", "setrlimit64", "prlimit", "prlimit64"});
}

bool names_proc_file_in_parts(const ElfModule& module, std::string_view name) {
  const auto holds = [&](std::string_view text) { return segments_hold(module, false, text); };
  // A compiler copies a short string as immediates: first "/proc/se", then 4 or 8 bytes more.
  const std::string second_word = fmt::format("lf/{}", name);
  if (holds("/proc/se") && holds(second_word.substr(0, 4)) &&
      !holds(fmt::format("self/{}", name.front())))
    return true;
  // The components of a path, as in path("/proc") / "self" / name.
  return (holds("/proc/self\0"sv) || (holds("/proc\0"sv) && holds("\0self\0"sv))) &&
         holds(fmt::format("{0}{1}{0}", '\0', name));
}

MapsUse use_of_own_maps(const ElfModule& module) {
  if (module.soname() == "libc.so.6") return MapsUse::nothing;  // but the stack
  const std::vector<std::string_view> texts = texts_before_maps(module);
  const auto names_self = [](std::string_view text) { return text.ends_with("elf"); };
  if (std::ranges::none_of(texts, names_self) && names_proc_file_in_parts(module, "maps"))
    return MapsUse::files;
  if (texts.empty()) return MapsUse::nothing;
  // gnulib's report of a stack overflow, as in grep and diff, too looks only for the stack.
  if (texts.size() == 1 && imports_any(module, {"sigaltstack"}) &&
      segments_hold(module, false, "program error\0"sv))
    return MapsUse::nothing;
  // A compiler may copy "/proc/self/maps" as two words, of which the second is "elf/maps".
  // Rust's standard library is compiled so, and looks up only the executable's base address.
  if (texts.size() == 1 && names_self(texts[0]) && !texts[0].ends_with("self") &&
      segments_hold(module, false, "RUST_BACKTRACE"))
    return MapsUse::executable_header;
  if (std::ranges::any_of(texts, names_self)) return MapsUse::files;
  // The path is put together, as from "/proc/%d/maps". A debugger does so for other processes.
  const bool is_own =
      !imports_any(module, {"ptrace"}) && segments_hold(module, false, "/proc/") &&
      (imports_any(module, {"getpid", "gettid"}) || segments_hold(module, false, "self\0"sv));
  return is_own ? MapsUse::files : MapsUse::nothing;
}

bool patches_got_slots(const ElfModule& module) { return defines_any(module, got_patcher_symbols); }

}  // namespace omos
