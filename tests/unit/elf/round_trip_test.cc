// What the encoders write, the reader reads back, and so do ld.so and GNU ld.
#include <dlfcn.h>

#include <algorithm>
#include <catch2/generators/catch_generators.hpp>
#include <numeric>
#include <random>

#include "base/text.h"
#include "server/elf/elf_builder.h"
#include "server/elf/elf_file.h"
#include "server/elf/module_copy.h"
#include "server/elf/symbol_encoding.h"
#include "tests/unit/bind/fixtures.h"

namespace omos {
namespace {

using namespace std::string_view_literals;

constexpr uint8_t global_object = ELF64_ST_INFO(STB_GLOBAL, STT_OBJECT);

std::string object_with_greeting() {
  ElfBuilder builder;
  const uint16_t data = builder.add_section(".rodata", {0, SHT_PROGBITS, SHF_ALLOC}, "..hello\0"sv);
  builder.add_global("greeting", {0, global_object, STV_DEFAULT, data, 2, 6});
  return builder.finish_object();
}

// A library of nothing but dynamic tables. The symbol called sN has the value N + 1.
std::string library_of_symbols(uint32_t count, int64_t hash_tag) {
  constexpr uint32_t bucket_count = 7;
  const auto name_of_symbol = [](uint32_t number) { return fmt::format("s{}", number); };
  std::vector<uint32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::ranges::stable_sort(numbers, {},
                           [&](uint32_t n) { return gnu_hash(name_of_symbol(n)) % bucket_count; });
  StringTableBuilder names;
  std::vector<Elf64_Sym> symbols(1);
  std::vector<uint32_t> hashes;
  for (const uint32_t number : numbers) {
    const std::string name = name_of_symbol(number);
    symbols.push_back({names.add(name), global_object, STV_DEFAULT, SHN_ABS, number + 1});
    hashes.push_back(hash_tag == DT_HASH ? sysv_hash(name) : gnu_hash(name));
  }
  const std::string hash_table = join(
      hash_tag == DT_HASH ? encode_sysv_hash(hashes) : encode_gnu_hash(hashes, 1, bucket_count, 12),
      "");
  std::string file(page_size, '\0');
  const std::string entries =
      encode_dynamic_entries({{DT_SYMTAB, {append_aligned(file, records_text(symbols))}},
                              {DT_STRTAB, {append_aligned(file, names.text())}},
                              {hash_tag, {append_aligned(file, hash_table)}}});
  const uint64_t dynamic = append_aligned(file, entries);
  ElfBuilder().finish(
      file, ET_DYN,
      {{PT_LOAD, PF_R | PF_W, 0, 0, 0, file.size(), file.size(), page_size},
       {PT_DYNAMIC, PF_R | PF_W, dynamic, dynamic, dynamic, entries.size(), entries.size(), 8},
       {PT_GNU_STACK, PF_R | PF_W}});
  return file;
}

TEST_CASE("a built object is read back at any alignment, and GNU ld links it") {
  const std::string shifted = " " + object_with_greeting();
  const ElfFile elf = ElfFile::with_sections(bytes_of(shifted).subspan(1));
  CHECK(elf.header.e_type == ET_REL);
  CHECK(elf.header.e_phnum == 0);
  const SymbolSection table = elf.symbols(SHT_SYMTAB);
  REQUIRE(table.entries.size() == 2);
  CHECK(table.first_global == 1);
  CHECK(table.names.at(table.entries[1].st_name) == "greeting");
  const Elf64_Shdr home = elf.sections.at(table.entries[1].st_shndx, "section");
  CHECK(elf.name(home) == ".rodata");
  CHECK(text_of(elf.contents(home)).starts_with("..hello"));
  CHECK(elf.symbols(SHT_DYNSYM).entries.empty());

  const Workshop shop;
  replace_file(shop.path("greeting.o"), object_with_greeting());
  const std::string program = shop.compile(
      "program", "#include <stdio.h>\nextern char greeting[]; int main() { puts(greeting); }",
      {shop.path("greeting.o"), "-Wl,--fatal-warnings"});
  CHECK(run_process({program}).output == "hello\n");
}

TEST_CASE("counts of sections on both sides of the file header's limit are read back") {
  const size_t count = GENERATE(SHN_LORESERVE - 2, SHN_LORESERVE - 1, 70000);
  std::string file(sizeof(Elf64_Ehdr), '\0');
  ElfHeaders headers{.type = ET_REL, .section_names = static_cast<uint32_t>(count)};
  headers.sections.resize(count);
  headers.sections.back() = {1, SHT_STRTAB, 0, 0, append_aligned(file, "\0last\0"sv), 6};
  headers.section_table_offset = append_aligned(file, headers.section_table());
  file.replace(0, sizeof(Elf64_Ehdr), headers.file_start());
  const ElfFile elf = ElfFile::with_sections(bytes_of(file));
  REQUIRE(elf.sections.size() == count + 1);
  CHECK(elf.name(elf.sections[count]) == "last");
}

TEST_CASE("an object that is cut short anywhere is refused") {
  const std::string whole = object_with_greeting();
  for (size_t size = 0; size < whole.size(); ++size) {
    const std::vector<uint8_t> part(whole.begin(), whole.begin() + size);
    REQUIRE_THROWS_AS(ElfFile::with_sections(part), Error);
  }
}

TEST_CASE("ElfModule and ld.so find every symbol through either hash table") {
  const int64_t hash_tag = GENERATE(DT_HASH, DT_GNU_HASH);
  const uint32_t count = GENERATE(0, 1, 300);
  const Workshop shop;
  replace_file(shop.path("lib.so"), library_of_symbols(count, hash_tag));
  const ElfModule module(shop.path("lib.so"));
  CHECK(module.definitions().size() == count);
  void* handle = ::dlopen(module.path().c_str(), RTLD_NOW);
  REQUIRE(handle != nullptr);
  for (uint32_t number = 0; number < count + 20; ++number) {
    const std::string name = fmt::format("s{}", number);
    const uint64_t expected = number < count ? number + 1 : 0;
    REQUIRE(module.find_definition(name).value_or(DynamicSymbol{}).value == expected);
    REQUIRE(reinterpret_cast<uint64_t>(::dlsym(handle, name.c_str())) == expected);
  }
  ::dlclose(handle);
}

TEST_CASE("version tables are read back, and refused when cut short") {
  StringTableBuilder names;
  const auto add = [&](std::string_view name) { return names.add(name); };
  const std::string defined = encode_defined_versions({{"lib.so"}, {"B", {"X", "Y"}}, {"C"}}, add);
  const std::string needed = encode_needed_versions(
      {{"one.so", {{"D", 4}, {"E", 5 | hidden_version}}}, {"two.so", {{"F", 6, VER_FLG_WEAK}}}},
      add);
  const StringTable strings(bytes_of(names.text()));
  std::string seen;
  const auto note = [&](const VersionRecord& version) {
    seen += fmt::format("{}:{} {} {}{};", strings.at(version.library), strings.at(version.name),
                        version.index, version.flags, version.hidden ? " hidden" : "");
  };
  for_each_defined_version(bytes_of(defined), note);
  for_each_needed_version(bytes_of(needed), note);
  CHECK(seen == ":lib.so 1 1;:B 2 0;:C 3 0;one.so:D 4 0;one.so:E 5 0 hidden;two.so:F 6 2;");
  for (size_t size = 0; size < defined.size(); ++size)
    REQUIRE_THROWS_AS(for_each_defined_version(bytes_of(defined).first(size), note), Error);
  for (size_t size = 0; size < needed.size(); ++size)
    REQUIRE_THROWS_AS(for_each_needed_version(bytes_of(needed).first(size), note), Error);
}

TEST_CASE("a note is found by its owner and its type") {
  const std::string notes =
      encode_note("FDO", NT_GNU_BUILD_ID, "other") + encode_note("GNU", NT_GNU_ABI_TAG, "tag") +
      encode_note("GNU", NT_GNU_BUILD_ID, "first") + encode_note("GNU", NT_GNU_BUILD_ID, "last");
  std::string seen;
  const auto note = [&](Bytes contents) { seen += text_of(contents); };
  for_each_gnu_note(bytes_of(notes), NT_GNU_BUILD_ID, note);
  CHECK(seen == "firstlast");
  CHECK_THROWS_AS(for_each_gnu_note(bytes_of(notes).first(notes.size() - 1), NT_GNU_BUILD_ID, note),
                  Error);
}

TEST_CASE("packed relocations are read back") {
  std::mt19937 random(1);
  for (const uint64_t largest_gap : {1, 3, 70, 200}) {
    std::vector<uint64_t> places{0x1000};
    while (places.size() < 500) places.push_back(places.back() + 8 * (1 + random() % largest_gap));
    places.insert(places.end(), {places.back() + 12, 0x10});  // unaligned, and out of order
    const std::vector<uint64_t> words = encode_packed_relocations(places);
    CHECK(read_packed_relocations(bytes_of(records_text(words))) == places);
    if (largest_gap == 1) CHECK(words.size() == 1 + 8 + 2);
  }
}

TEST_CASE("a module keeps its build id and symbols when its section table is cut off") {
  const Workshop shop;
  const ElfModule whole(shop.compile("lib.so", "int wanted(); int given() { return wanted(); }",
                                     {"-nostdlib", "-Wl,--build-id=0x01ab02cd03"}));
  REQUIRE(whole.section(".text") != nullptr);
  CHECK((whole.section(".text")->header.sh_flags & SHF_EXECINSTR) != 0);
  replace_file(shop.path("cut.so"), text_of(whole.bytes().first(whole.bytes().size() - 1)));
  const ElfModule cut(shop.path("cut.so"));
  CHECK(cut.sections().empty());
  for (const ElfModule* module : {&whole, &cut}) {
    CHECK(module->build_id() == "01ab02cd03");
    REQUIRE(module->imports().size() == 1);
    CHECK(module->imports()[0].get().name == "wanted");
    REQUIRE(module->definitions().size() == 1);
    CHECK(module->definitions()[0].get().name == "given");
  }
}

TEST_CASE("ld.so maps a segment that was appended to a copy, above the original's zeros") {
  const Workshop shop;
  const ElfModule original(shop.compile("lib.so", "char zeros[1 << 20]; char word[] = \"old\";"));
  const uint64_t word = original.find_definition("word")->value;
  ModuleCopy copy(original);
  copy.put(original.file_offset(word), "new");
  CHECK_THROWS_AS(copy.put(copy.size() - 2, "new"), Error);
  const uint64_t headers =
      copy.append_on_new_page(std::string((copy.segments().size() + 1) * sizeof(Elf64_Phdr), '\0'));
  const uint64_t text = copy.address_of(copy.append("appended\0"sv));
  copy.add_segment(headers, PF_R);
  copy.move_program_headers(headers, copy.address_of(headers));
  replace_file(shop.path("copy.so"), std::move(copy).finish());

  CHECK(text > original.find_definition("zeros")->value + (1 << 20));
  CHECK(text_of(ElfModule(shop.path("copy.so")).bytes_at(text, 8)) == "appended");
  void* handle = ::dlopen(shop.path("copy.so").c_str(), RTLD_NOW);
  REQUIRE(handle != nullptr);
  const char* base = static_cast<const char*>(::dlsym(handle, "word")) - word;
  CHECK(std::string(base + word) == "new");
  CHECK(std::string(base + text) == "appended");
  ::dlclose(handle);
}

}  // namespace
}  // namespace omos
