// Undoes ld.so's writes to the stack, to itself and to the executable, and calls it again.
#include "bootstrap-loader/audit/interpreter.h"

namespace omos::bare {
namespace {

const Elf64_Ehdr& find_header(const Process& process, const void* code) {
  uint64_t base = process.auxiliary_value(AT_BASE);
  if (base == 0) base = address_of(code) & ~(page_size - 1);
  while (std::memcmp(reinterpret_cast<const void*>(base), ELFMAG, SELFMAG) != 0) base -= page_size;
  return *reinterpret_cast<const Elf64_Ehdr*>(base);
}

// Before glibc 2.39, ld.so points the entry at a copy in its own memory, and cuts the original into
// pieces. That still lies behind the string before it.
void restore_tunables(const Process& process) {
  constexpr char prefix[] = "GLIBC_TUNABLES=";
  for (const char** entry = process.environment; *entry; ++entry) {
    if (**entry != 'G' || !Text(*entry).starts_with(prefix)) continue;
    char* const original = const_cast<char*>(end_of(entry[entry == process.environment ? -2 : -1]));
    if (original == *entry || !Text(original).starts_with(prefix)) continue;
    append(original, *entry);
    *entry = original;
  }
}

// Flips a bit in the names of the variables that ld.so has already acted on.
void toggle_variables(const Process& process) {
  constexpr char flipped = '\x80';
  for (const char** entry = process.environment; *entry; ++entry) {
    char* const name = const_cast<char*>(*entry);
    if ((name[0] & ~flipped) != 'L') continue;
    if (const Text rest = name + 1;
        rest.starts_with("D_AUDIT=") || rest.starts_with("D_SHOW_AUXV="))
      name[0] ^= flipped;
  }
}

}  // namespace

Interpreter::Interpreter(const Process& process, const void* code)
    : header_(find_header(process, code)),
      module_(LoadedModule::at(header_)),
      entry_(reinterpret_cast<const char*>(&header_) + header_.e_entry),
      is_command_(process.auxiliary_value(AT_BASE) == 0) {}

// As a command, ld.so has mapped the program, moved the vectors down over its own arguments, and
// described the program in the auxiliary vector. The strings are untouched: they start after that
// of AT_PLATFORM and some zeros, and AT_EXECFN points at the program's among them.
Process Interpreter::restore_command(const Process& process) const {
  if (const LoadedModule program = LoadedModule::executable(process); program.find_segment(PT_PHDR))
    program.unmap();
  const char* text = end_of(reinterpret_cast<const char*>(process.auxiliary_value(AT_PLATFORM)));
  while (*text == 0) ++text;
  const char* const program = process.executed_path();
  char first_byte = 1;
  File("/proc/self/cmdline").read(&first_byte, 1, 0);
  if (first_byte == 0) --text;  // ld.so's own name is empty
  size_t count = 0;
  for (const char* next = text; next < program; next = end_of(next)) ++count;

  std::memmove(static_cast<void*>(process.arguments + count), static_cast<void*>(process.arguments),
               process.end_of_vectors() - address_of(static_cast<void*>(process.arguments)));
  for (size_t index = 0; index <= count; ++index, text = end_of(text))
    process.arguments[index] = text;
  *process.stack += count;
  const Process restored(process.stack);
  restored.set_auxiliary(AT_PHDR, address_of(&header_) + header_.e_phoff);
  restored.set_auxiliary(AT_PHNUM, header_.e_phnum);
  restored.set_auxiliary(AT_ENTRY, address_of(&header_) + header_.e_entry);
  return restored;
}

Process Interpreter::restore_stack(const Process& process) const {
  const Process restored = is_command_ ? restore_command(process) : process;
  restore_tunables(restored);
  return restored;
}

void Interpreter::unregister_rseq() const {
  constexpr uint32_t least_size = 32;
  constexpr int unregister = 1;
  const DynamicTables tables = module_.tables();
  const auto* size = reinterpret_cast<const uint32_t*>(tables.find_symbol("__rseq_size"));
  const auto* offset = reinterpret_cast<const int64_t*>(tables.find_symbol("__rseq_offset"));
  if (size && offset && *size != 0)
    sys(SYS_rseq, thread_pointer() + *offset, *size < least_size ? least_size : *size, unregister,
        rseq_signature);
}

uint64_t Interpreter::load_afresh(const Process& process) const {
  unregister_rseq();
  const char* path = "/proc/self/exe";
  if (!is_command_) {
    // So far ld.so has written only to the executable's dynamic section.
    const LoadedModule program = LoadedModule::executable(process);
    if (const Elf64_Phdr* dynamic = program.find_segment(PT_DYNAMIC);
        dynamic && (dynamic->p_flags & PF_W) != 0)
      program.reset(*dynamic, path);
    path = program.address_in(*program.find_segment(PT_INTERP));
  }
  for (const Elf64_Phdr& segment : module_.segments())
    if (segment.p_type == PT_LOAD && (segment.p_flags & PF_W) != 0) module_.reset(segment, path);
  toggle_variables(process);
  const uint64_t entry = entry_.load_program(process.stack);
  toggle_variables(Process(process.stack));  // as a command, it has moved the vectors again
  return entry;
}

const link_map* Interpreter::loaded_modules() const {
  const auto* list = reinterpret_cast<const r_debug*>(module_.tables().find_symbol("_r_debug"));
  return list ? list->r_map : nullptr;
}

void Interpreter::resume(const Process& process, uint64_t entry) const {
  jump_to_image(process.stack, entry_.resume, entry, false);
}

}  // namespace omos::bare
