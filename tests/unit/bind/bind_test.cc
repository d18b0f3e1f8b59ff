// Reading modules, finding their libraries, and the binder's check of captured memory.
#include "server/passes/bind/bind.h"

#include <algorithm>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/text.h"
#include "server/elf/library_search.h"
#include "tests/unit/bind/fixtures.h"

namespace omos {
namespace {

using Catch::Matchers::ContainsSubstring;

std::vector<std::string> real_paths_found(const std::string& program,
                                          const std::string& library_path, InputLog& inputs) {
  std::vector<std::string> paths;
  for (const FoundLibrary& library :
       find_dependencies(*ElfModule::open(program), {.library_path = library_path}, inputs))
    if (library.elf != nullptr) paths.push_back(real_path(library.path));
  return paths;
}

void require_same_libraries_as_ld_so(const std::string& program,
                                     const std::string& library_path = "") {
  const Finished listing =
      run_process({"env", "LD_TRACE_LOADED_OBJECTS=1", "LD_LIBRARY_PATH=" + library_path, program});
  std::vector<std::string> expected;
  for (const std::string& word : split(listing.output, " \t\n"))
    if (word.starts_with('/')) expected.push_back(real_path(word));
  INFO(listing.output);
  REQUIRE(expected.size() >= 2);
  InputLog inputs;
  REQUIRE(real_paths_found(program, library_path, inputs) == expected);
}

// Maps a library as ld.so would before it relocates anything.
ImageModule& add_module(Image& image, const std::string& path) {
  const Address base{(image.modules.size() + 1) << 24};
  const Range span{base, base + (1 << 20)};
  const auto elf = ElfModule::open(path);
  const std::span<uint8_t> memory = image.add_memory(span);
  for (const Elf64_Phdr& segment : elf->segments())
    if (segment.p_type == PT_LOAD)
      std::ranges::copy(elf->bytes_at(segment.p_vaddr, segment.p_filesz), &memory[segment.p_vaddr]);
  return image.modules.emplace_back(ImageModule{path, path, elf, base, span});
}

Address address_in(const ImageModule& module, const std::string& name) {
  return module.base + module.elf->symbol(module.elf->find_symbols(name).at(0)).value;
}

}  // namespace

TEST_CASE("a probe tells foreign and truncated files from modules") {
  const std::string whole = read_file("/proc/self/exe");
  const auto kind_of = [](std::string_view file) { return ElfModule::probe(bytes_of(file)).kind; };
  const auto changed = [&](size_t offset, char value) {
    return whole.substr(0, 4096).replace(offset, 1, 1, value);
  };
  CHECK(kind_of(whole) == ElfKind::module);
  CHECK(kind_of("") == ElfKind::not_elf);
  CHECK(kind_of("#!/bin/sh\n") == ElfKind::not_elf);
  CHECK(kind_of(changed(EI_CLASS, ELFCLASS32)) == ElfKind::foreign);
  CHECK(kind_of(changed(offsetof(Elf64_Ehdr, e_machine), EM_ARM)) == ElfKind::foreign);
  CHECK(kind_of(changed(offsetof(Elf64_Ehdr, e_type), ET_REL)) == ElfKind::object);
  for (const size_t size : {4, 30, 100, 20000})
    CHECK(kind_of(whole.substr(0, size)) == ElfKind::damaged);
}

TEST_CASE("symbols, sections and the build id are read with either hash table") {
  const Workshop shop;
  replace_file(shop.path("versions"), "V1 {}; V2 { global: f; } V1;");
  for (const std::string style : {"gnu", "sysv"}) {
    const auto module = ElfModule::open(
        shop.compile(style + ".so", R"(int puts(const char*); int f() { return puts(""); }
                                       int old() { return 1; } __asm__(".symver old,f@V1");)",
                     {"-Wl,--build-id=0x0123abcd,-soname,libf.so.2,--hash-style=" + style,
                      "-Wl,--version-script=" + shop.path("versions")}));
    CHECK(module->soname() == "libf.so.2");
    CHECK(module->build_id() == "0123abcd");
    REQUIRE(module->section(".dynsym") != nullptr);
    CHECK(module->symbols().size() ==
          module->section(".dynsym")->header.sh_size / sizeof(Elf64_Sym));
    std::set<std::pair<std::string, bool>> versions;
    for (const uint32_t index : module->find_symbols("f"))
      versions.emplace(module->symbols()[index].version, module->symbols()[index].version_hidden);
    CHECK(versions == decltype(versions){{"V1", true}, {"V2", false}});
    CHECK(module->find_symbols("g").empty());
    CHECK(module->symbol(ELF64_R_SYM(module->plt_relocations().front().r_info)).version_file ==
          "libc.so.6");
  }
}

TEST_CASE("libraries are found where ld.so finds them") {
  const Workshop shop;
  for (const std::string folder : {"run", "variable", "tuned", "tuned/glibc-hwcaps/x86-64-v2"})
    shop.compile(folder + "/libleaf.so", "int leaf;");
  shop.compile("run/libmiddle.so", "int middle;", {"-L" + shop.path("run"), "-lleaf", "-lm"});
  make_folders(shop.path("foreign"));
  replace_file(shop.path("foreign/libleaf.so"),
               read_file(shop.path("run/libleaf.so")).replace(EI_CLASS, 1, 1, ELFCLASS32));

  for (const std::string tags : {"--disable-new-dtags", "--enable-new-dtags"}) {
    const std::string program = shop.compile(
        "bin/program", "int main() {}",
        {"-L" + shop.path("run"), "-lmiddle", "-Wl,-rpath,/nowhere:${ORIGIN}/../run," + tags,
         "-Wl,-rpath-link," + shop.path("run")});
    const std::string link = shop.path("link" + tags);
    REQUIRE(::symlink(program.c_str(), link.c_str()) == 0);
    require_same_libraries_as_ld_so(link);
    require_same_libraries_as_ld_so(program, shop.path("foreign:") + shop.path("variable"));
    require_same_libraries_as_ld_so(program, "$ORIGIN/../tuned");
  }
  require_same_libraries_as_ld_so(real_path("/proc/self/exe"));

  InputLog inputs;
  real_paths_found(shop.path("bin/program"), shop.path("empty"), inputs);
  CHECK(std::ranges::count(inputs.all(), shop.path("empty/libmiddle.so"), &Input::path) == 1);
}

TEST_CASE("the binder fills lazy slots and refuses memory that it did not predict") {
  const Workshop shop;
  Image image;
  image.modules.reserve(3);
  const ImageModule& user = add_module(
      image,
      shop.compile("user.so", "extern int v; int f(), g(); int h() { return v + f() + g(); }",
                   {"-nostdlib", "-Wl,-z,lazy"}));
  const ImageModule& first = add_module(
      image, shop.compile("first.so", "int v; __attribute__((weak)) void f() {}", {"-nostdlib"}));
  const ImageModule& second =
      add_module(image, shop.compile("second.so", "int v; void f() {}", {"-nostdlib"}));
  std::map<std::string, uint64_t> slots;
  for (const Elf64_Rela& relocation : user.elf->plt_relocations()) {
    const Address slot = user.base + relocation.r_offset;
    image.set_word(slot, user.base.value + image.word(slot));
    slots[user.elf->symbol(ELF64_R_SYM(relocation.r_info)).name] = relocation.r_offset;
  }
  const Address variable_slot = user.base + user.elf->relocations().front().r_offset;

  image.set_word(variable_slot, address_in(second, "v").value);
  REQUIRE_THROWS_WITH(bind_image(image),
                      ContainsSubstring("bound v") && ContainsSubstring("first.so"));

  image.set_word(variable_slot, address_in(first, "v").value);
  bind_image(image);
  CHECK(image.word(user.base + slots.at("f")) == address_in(first, "f").value);
  CHECK(is_still_lazy(image, user, slots.at("g")));
}

}  // namespace omos
