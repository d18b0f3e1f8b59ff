// Assembles the object that holds NAME_init and NAME_fini.
#include "server/elf/elf_builder.h"
#include "server/link/initializer_names.h"
#include "server/link/target.h"

namespace omos::linker::target {
namespace {

using namespace std::string_view_literals;

// The numbers of .text and .bss.
constexpr uint16_t text = 1;
constexpr uint16_t handle = 2;

class InitializerAssembler {
 public:
  uint32_t add_symbol(const std::string& name, uint8_t info, uint16_t section = SHN_UNDEF,
                      uint8_t visibility = STV_DEFAULT, uint64_t start = 0) {
    const uint64_t size = section == text ? code_.size() - start : 0;
    return object_.add_global(name, {0, info, visibility, section, start, size});
  }

  uint64_t position() const { return code_.size(); }
  void emit(std::string_view code) { code_ += code; }
  // An instruction that ends in a RIP-relative displacement.
  void emit(std::string_view code, uint64_t symbol, uint32_t type = R_X86_64_PC32) {
    code_ += code;
    relocations_ += record_text(Elf64_Rela{code_.size(), ELF64_R_INFO(symbol, type), -4});
    code_.append(4, '\0');
  }

  std::string finish(size_t number) {
    constexpr uint64_t data = SHF_ALLOC | SHF_WRITE;
    object_.add_section(".text", {0, SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR}, code_);
    object_.add_section(".bss", {.sh_type = SHT_NOBITS, .sh_flags = data, .sh_size = 8});
    object_.add_section(".rela.text",
                        {.sh_type = SHT_RELA, .sh_info = text, .sh_entsize = sizeof(Elf64_Rela)},
                        relocations_);
    // Empty, so that the bounds exist even if the group has no constructors.
    for (const bool constructors : {true, false})
      object_.add_section(initializer_section(constructors, number), {0, SHT_PROGBITS, data}, "");
    return object_.finish_object();
  }

 private:
  ElfBuilder object_;
  std::string code_;
  std::string relocations_;
};

}  // namespace

std::string initializer_object(const std::string& name, size_t number) {
  constexpr uint8_t global = ELF64_ST_INFO(STB_GLOBAL, STT_NOTYPE);
  constexpr uint8_t function = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC);
  InitializerAssembler object;
  const auto bound = [&](const char* edge, bool constructors) {
    return object.add_symbol(edge + initializer_section(constructors, number), global, SHN_UNDEF,
                             STV_HIDDEN);
  };
  object.emit("\x53");                                   // push %rbx
  object.emit("\x48\x8d\x1d", bound("__start_", true));  // lea start(%rip), %rbx
  object.emit("\x48\x8d\x05", bound("__stop_", true));   // 1: lea stop(%rip), %rax
  object.emit(
      "\x48\x39\xc3\x73\x0e"      // cmp %rax, %rbx; jae 2f
      "\x31\xff\x31\xf6\x31\xd2"  // no argc, argv or envp
      "\xff\x13\x48\x83\xc3\x08"  // call *(%rbx); add $8, %rbx
      "\xeb\xe6\x5b\xc3"sv);      // jmp 1b; 2: pop %rbx; ret
  object.add_symbol(name + "_init", function, text);

  const uint64_t fini = object.position();
  const uint32_t finalize = object.add_symbol("__cxa_finalize", ELF64_ST_INFO(STB_WEAK, STT_FUNC));
  const uint32_t own = object.add_symbol(initializer_handle(number), global, handle, STV_HIDDEN);
  object.emit("\x53\x48\x8b\x05", finalize, R_X86_64_GOTPCREL);  // push %rbx; mov ..., %rax
  object.emit("\x48\x8d\x3d", own);                              // lea handle(%rip), %rdi
  object.emit("\x48\x85\xc0\x74\x02\xff\xd0");                   // if (%rax) call *%rax
  object.emit("\x48\x8d\x1d", bound("__stop_", false));          // lea stop(%rip), %rbx
  object.emit("\x48\x8d\x05", bound("__start_", false));         // 1: lea start(%rip), %rax
  object.emit(
      "\x48\x39\xc3\x76\x08"      // cmp %rax, %rbx; jbe 2f
      "\x48\x83\xeb\x08\xff\x13"  // sub $8, %rbx; call *(%rbx)
      "\xeb\xec\x5b\xc3"sv);      // jmp 1b; 2: pop %rbx; ret
  object.add_symbol(name + "_fini", function, text, STV_DEFAULT, fini);
  return object.finish(number);
}

}  // namespace omos::linker::target
