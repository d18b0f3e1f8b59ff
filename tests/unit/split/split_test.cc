// Checks the split analysis against the linker's record, and its split copies with the plain ld.so.
#include <algorithm>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/text.h"
#include "server/passes/split/split_copy.h"
#include "tests/unit/bind/fixtures.h"

namespace omos {
namespace {

using Catch::Matchers::ContainsSubstring;

// Reaches its data in every way that C has, and prints what it finds.
constexpr const char* library_source = R"(
#include <stdio.h>
int exported = 5, zeroed[3000];
static int counter = 7, table[4] = {1, 2, 3, 4};
static __thread int per_thread = 11;
__thread int shared_per_thread = 13;
static int *const constant_pointers[] = {&counter, &table[2], table + 4};
int *pointers[] = {&counter, &exported, &zeroed[2999]};
static const char *volatile words[] = {"one", "two"};
static _Alignas(256) volatile char aligned[3];
static int chosen(void) { return counter; }
static void *choose(void) { counter += 100; return chosen; }
static int indirect(void) __attribute__((ifunc("choose")));
__attribute__((constructor)) static void start(void) { table[2] = 30; }
static void done(int *value) { counter += *value; }
void report(int index) {
  { int value __attribute__((cleanup(done))) = 2; puts(words[index]); }
  *pointers[2] = ++per_thread + ++shared_per_thread;
  volatile unsigned long address = (unsigned long)aligned;
  printf("%d %d %d %d %d %lu\n", indirect(), *constant_pointers[index], *pointers[index],
         zeroed[2999], constant_pointers[index + 1][-1], address % 256);
})";

std::string stripped(const std::string& path) {
  REQUIRE(run_process({"strip", "-o", path + ".stripped", path}).status == 0);
  return path + ".stripped";
}

SplitAnalysis analyse(const std::string& path) { return analyse_for_split(ElfModule(path), ""); }

std::string refusal_of(const std::string& source, const std::vector<std::string>& flags = {}) {
  const Workshop workshop;
  return analyse(stripped(workshop.compile("lib.so", source, flags))).refusal;
}

std::string assembly(const std::string& lines) {
  std::string source;
  for (const std::string& line : split(lines + ";.text", ";")) source += "asm(\"" + line + "\");\n";
  return source;
}

// Returns whether the stripped library was accepted.
bool agrees_with_record(const std::string& path) {
  const ElfModule kept(path);
  REQUIRE(has_recorded_references(kept));
  const SplitAnalysis truth = analyse(path);
  const SplitAnalysis decoded = analyse(stripped(path));
  REQUIRE(truth.refusal.empty());
  if (!decoded.refusal.empty()) return false;
  CHECK(decoded.references == truth.references);

  // Both take .eh_frame from the same reader, so that is compared with its record here.
  const Shape shape(kept);
  const Section* frames = kept.section(".rela.eh_frame");
  const Section* symbols = kept.section(".symtab");
  for (uint64_t at = 0; frames != nullptr && at < frames->header.sh_size;
       at += sizeof(Elf64_Rela)) {
    const auto relocation = load<Elf64_Rela>(kept.bytes(), frames->header.sh_offset + at);
    const uint64_t symbol =
        symbols->header.sh_offset + ELF64_R_SYM(relocation.r_info) * sizeof(Elf64_Sym);
    if (const Part part = shape.part_of_symbol(load<Elf64_Sym>(kept.bytes(), symbol));
        part != Part::code)
      CHECK(
          std::ranges::binary_search(decoded.references, Reference{relocation.r_offset, 4, part}));
  }
  return true;
}

}  // namespace

TEST_CASE("a moved view behaves as its original under the plain ld.so") {
  const std::string flags = GENERATE(
      "-O0", "-O2 -Wl,-z,now -fno-plt", "-O2 -Wl,-z,pack-relative-relocs -mtls-dialect=gnu2",
      "-O2 -fcf-protection -Wl,-z,ibtplt", "-O2 -fuse-ld=gold", "-O2 -fuse-ld=mold",
      "-O2 -Wl,-z,max-page-size=65536", "-O2 -Wl,-z,max-page-size=0x100000,-z,noseparate-code",
      "-O2 -fuse-ld=lld -B/usr/lib/llvm-14/bin");
  CAPTURE(flags);
  const Workshop workshop;
  if (run_process(split("gcc -Wl,--version " + flags, " ")).status != 0) SKIP("no such linker");
  const std::string library = workshop.compile(
      "lib.so", library_source, split(flags + " -fexceptions -Wl,--emit-relocs", " "));
  const std::string program = workshop.compile(
      "program", "extern int exported; void report(int); int main() { exported++; report(1); }",
      {library});
  const std::string expected = "two\n109 30 6 26 4 0\n";
  REQUIRE(run_process({program}).output == expected);

  const ElfModule kept(library);
  const ElfModule bare(stripped(library));
  for (const ElfModule* elf : {&kept, &bare}) {
    const SplitAnalysis analysis = analyse_for_split(*elf, "");
    CAPTURE(analysis.refusal);
    REQUIRE(analysis.refusal.empty());
    const Cut& cut = analysis.cut;
    const uint64_t distance = (40 << 20) + 3 * cut.data_alignment;
    for (const uint64_t relro : {uint64_t{0}, (20 << 20) + 5 * cut.relro_alignment}) {
      CAPTURE(relro);
      replace_file(library, split_copy(*elf, analysis, {relro, distance}));
      const ElfModule copy(library);
      CHECK(copy.segment_at(cut.data.start.value + distance) != nullptr);
      CHECK(copy.segment(PT_GNU_RELRO)->p_vaddr == cut.relro.start.value + relro);
      CHECK(run_process({program}).output == expected);
    }
    CHECK_THROWS_WITH(split_copy(*elf, analysis, {.data = 4ULL << 30}),
                      ContainsSubstring("cannot reach"));
  }
}

TEST_CASE("every reference that the linker recorded is found, or the library is refused") {
  const std::string archive =
      GENERATE("libz.a", "libsqlite3.a", "libssl.a", "libstdc++.a", "libcrypto.a");
  CAPTURE(archive);
  const std::string path =
      split(run_process({"gcc", "-print-file-name=" + archive}).output, "\n").at(0);
  if (!exists(path)) SKIP("no such archive");
  const Workshop workshop;
  const std::string library = workshop.compile(
      "lib.so", "",
      {"-Wl,--emit-relocs,-Bsymbolic,--whole-archive", path, "-Wl,--no-whole-archive"});
  // Whether one is refused depends on the distribution's build; OpenSSL has tables in its code.
  if (!analyse(library).refusal.empty()) SKIP("this build of it cannot be split");
  agrees_with_record(library);
}

TEST_CASE("what cannot be shown safe is refused") {
  const auto refuses = [](const std::string& reason, const std::string& source,
                          const std::vector<std::string>& flags = {}) {
    CAPTURE(source, flags);
    CHECK_THAT(refusal_of(source, flags), ContainsSubstring(reason));
  };
  const std::string data = ".data; .balign 8; datum: .quad 1, 2; .text;";
  const std::string variable = "static int n[40000]; int *f(int i) { return n + i; }";
  REQUIRE(refusal_of(assembly(data + "lea datum(%rip), %rax; ret")).empty());
  REQUIRE(refusal_of(variable).empty());

  refuses("text relocations", assembly(data + "movabs $datum, %rax"), {"-Wl,-z,notext"});
  refuses("relocation of type", assembly(".data; .quad elsewhere@SIZE"));
  refuses("not certain to be code", assembly(data + ".byte 0x06; mov datum(%rip), %eax; ret"));
  refuses("not certain to be code",
          assembly(data + ".byte 0x48, 0xb8; mov datum(%rip), %eax; nop; ret"));
  refuses("outside its segments", assembly(data + "mov datum+0x100000(%rip), %eax"));
  refuses("either part", assembly(data + "lea datum+0x100000(%rip), %rax"));
  refuses("either part", assembly(data + "lea datum-0x100(%rip), %rax"));
  refuses("either part", assembly(data + ".data; .quad datum-0x100"));
  refuses("address of the GOT", variable, {"-mcmodel=medium"});
  refuses("address of the GOT", variable, {"-mcmodel=large"});
  refuses("adds the distance",
          assembly(data + "here: lea here(%rip), %r9; mov datum-here(%r9), %eax"));
  refuses("could hold offsets",
          assembly(data + "lea table(%rip), %rax; .section .rodata; .balign 4;"
                          "table: .long datum-table, datum+8-table"));
  refuses("could hold offsets", assembly("code: lea table(%rip), %rax; .data; .balign 8;"
                                         "table: .quad code-table, code-table"));
  refuses("aligned to 65536", "_Alignas(65536) char buffer[8];", {"-Wl,-z,max-page-size=65536"});
  refuses("gaps between its segments", variable, {"-Wl,-z,max-page-size=0x200000"});
  refuses("no writable data", "int f(void) { return 1; }", {"-nostdlib"});
  refuses("no RELRO", variable, {"-Wl,-z,norelro"});
  refuses("MiB of data", "char huge[100 << 20];");
  refuses("Haskell", variable, {"-Wl,-soname,libHSbase.so"});
  refuses("Swift", assembly(R"(.section swift5_types, \"a\"; .long 0)"));
}

TEST_CASE("references that need no guess are those that the linker recorded") {
  const std::string flags = GENERATE("-O0", "-O2", "-O2 -fno-plt -Wl,-z,now", "-O2 -fuse-ld=gold",
                                     "-O2 -fcf-protection -Wl,-z,ibtplt,-z,pack-relative-relocs");
  CAPTURE(flags);
  const Workshop workshop;
  const std::string library = workshop.compile("lib.so", R"(
    extern char **environ;
    int puts(const char *);
    static int count, start = 7;
    static double scale;
    __attribute__((constructor)) static void set_up(void) { scale = 1.5; }
    int next(void) { puts(*environ); return (start += 2) + ++count * scale; })",
                                               split(flags + " -Wl,--emit-relocs", " "));
  CHECK(analyse(stripped(library)).guess.empty());
  CHECK(agrees_with_record(library));
}

TEST_CASE("where decoding gets the references wrong, it knows that it has guessed") {
  const auto function = [](const std::string& body) {
    return ".data; .balign 8; datum: .quad 1, 2; .section .rodata; .skip 40000; .text;"
           "f: .cfi_startproc;" +
           body + "; ret; .cfi_endproc;";
  };
  const std::string source = GENERATE_COPY(
      // An address that is folded so far that it lies among the constants.
      function("lea datum-20000(%rip), %rax; mov 20000(%rax), %eax"),
      // The distance between the parts, added to an address that was taken, pushed or stored.
      function("lea f(%rip), %rax; mov datum-f(%rax), %eax"),
      function("call 1f; 1: pop %rax; mov datum-1b(%rax), %eax"),
      function("mov p(%rip), %rax; mov datum-f(%rax), %eax") + ".data; p: .quad f",
      function(
          ".globl g; .type g, @function; g: mov g@GOTPCREL(%rip), %rax; mov datum-f(%rax), %eax"),
      // Offsets that only another module follows.
      function("nop") + ".section .rodata; .globl table; table: .long datum-table",
      // An instruction that a skipped byte makes part of another.
      function("jmp 1f; .byte 0x48, 0xb8; 1: mov datum(%rip), %eax; nop; nop"));
  CAPTURE(source);
  const Workshop workshop;
  const std::string library = workshop.compile("lib.so", assembly(source), {"-Wl,--emit-relocs"});
  const SplitAnalysis truth = analyse(library);
  const SplitAnalysis decoded = analyse(stripped(library));
  REQUIRE(truth.refusal.empty());
  REQUIRE(decoded.refusal.empty());
  CHECK(decoded.references != truth.references);
  CHECK_FALSE(decoded.guess.empty());
}

TEST_CASE("a library without section headers is refused") {
  const Workshop workshop;
  const std::string library = workshop.compile("lib.so", "int n = 1;");
  std::string file = read_file(library);
  file.replace(offsetof(Elf64_Ehdr, e_shoff), 8, 8, '\0');
  replace_file(library, file);
  CHECK_THAT(analyse(library).refusal, ContainsSubstring("no section headers"));
}

TEST_CASE("the linker's record settles what decoding cannot") {
  const Workshop workshop;
  const std::string library = workshop.compile(
      "lib.so",
      assembly(".data; datum: .long 40, 2; .text;"
               ".globl get; .type get, @function; .byte 0x06; get: lea datum-0x100(%rip), %rcx;"
               "mov 0x100(%rcx), %eax; lea table(%rip), %rcx; movslq (%rcx), %rdx;"
               "add (%rcx,%rdx), %eax; ret; .section .rodata; table: .long datum+4-table"),
      {"-Wl,--emit-relocs"});
  const std::string program =
      workshop.compile("program", "int get(void); int main() { return get(); }", {library});
  CHECK(!analyse(stripped(library)).refusal.empty());
  const ElfModule elf(library);
  replace_file(library, split_copy(elf, analyse_for_split(elf, ""), {1 << 19, 1 << 20}));
  CHECK(run_process({program}).status == 42);
}

TEST_CASE("an analysis is stored by content, and a damaged copy is ignored") {
  const Workshop workshop;
  const ScratchFolder derived;
  const ElfModule elf(workshop.compile("lib.so", library_source));
  const SplitAnalysis first = analyse_for_split(elf, derived.path());
  const std::string stored = derived.path() + "/" + list_folder(derived.path()).at(0);
  const std::string content = read_file(stored);
  for (const std::string& replacement :
       {content, content.substr(0, content.size() - 16), std::string()}) {
    replace_file(stored, replacement);
    const SplitAnalysis again = analyse_for_split(elf, derived.path());
    CHECK(again.references == first.references);
    CHECK(again.cut.data == first.cut.data);
    CHECK(again.guess == first.guess);
    CHECK(read_file(stored) == content);
  }
}

}  // namespace omos
