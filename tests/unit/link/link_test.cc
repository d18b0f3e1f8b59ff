// Properties of the object and archive readers under seeded damage, and the rules of symbol
// renamings.
#include "server/link/link.h"

#include <catch2/catch_test_macros.hpp>
#include <map>
#include <random>

#include "base/files.h"
#include "base/process.h"
#include "base/text.h"
#include "server/link/archive.h"

namespace omos {
namespace {

class LinkFixture {
 public:
  std::string path(const std::string& name) const { return path_from(folder_.path(), name); }

  std::string compile(const std::string& name, const std::string& source) const {
    replace_file(path(name), source);
    run({"gcc", "-c", "-g", "-fPIC", "-fcommon", path(name), "-o", path(name + ".o")});
    return path(name + ".o");
  }

  static std::string run(const std::vector<std::string>& command) {
    const Finished finished = run_process(command);
    INFO(finished.output);
    REQUIRE(finished.status == 0);
    return finished.output;
  }

  // Links the inputs with libc, and returns what the program prints.
  std::string output_of(LinkRequest request) const {
    const auto found = [](const char* name) { return LinkInput{find_library(name, {}).value()}; };
    request.inputs.insert(request.inputs.begin(), {found(":Scrt1.o"), found(":crti.o")});
    request.inputs.insert(request.inputs.end(), {found("c"), found(":crtn.o")});
    request.output = path("program");
    link(request);
    return run({request.output});
  }

 private:
  ScratchFolder folder_;
};

struct TableRenaming : SymbolRenaming {
  std::vector<VisibleName> definition(std::string_view name) const override {
    const auto found = definitions.find(std::string(name));
    return found != definitions.end() ? found->second
                                      : std::vector<VisibleName>{{std::string(name)}};
  }
  std::string reference(std::string_view name) const override {
    const auto found = references.find(std::string(name));
    return found != references.end() ? found->second : std::string(name);
  }

  std::map<std::string, std::vector<VisibleName>> definitions;
  std::map<std::string, std::string> references;
};

constexpr const char* varied_source = R"(
  inline int& shared() { static int value; return value; }
  thread_local int local = 1;
  const char* text = "text";
  int outside(int);
  int entry(int x) { try { return outside(x + local + shared()); } catch (int) { return 0; } })";

std::string damaged(std::string bytes, std::mt19937& random) {
  if (random() % 8 == 0) bytes.resize(1 + random() % bytes.size());
  for (unsigned count = 1 + random() % 3; count > 0; --count)
    bytes[random() % bytes.size()] = static_cast<char>(random() % 2 == 0 ? random() : random() % 8);
  return bytes;
}

// Any outcome but a result or an Error, such as a crash or another exception, fails the test.
void check_damage_is_survived(const LinkFixture& shop, const std::string& original) {
  const std::string bytes = read_file(original);
  LinkRequest request{.inputs = {{shop.path("damaged")}}, .output = "/dev/null"};
  request.undefined = {"_Z5entryi"};
  std::mt19937 random(1993);
  int refused = 0;
  constexpr int rounds = 1500;
  for (int round = 0; round < rounds; ++round) {
    CAPTURE(round);
    ::unlink(request.inputs[0].path.c_str());
    replace_file(request.inputs[0].path, damaged(bytes, random));
    request.kind = round % 3 == 0 ? OutputKind::relocatable : OutputKind::shared;
    request.gc_sections = round % 2 == 0;
    try {
      link(request);
      list_symbols(request.inputs[0].path);
    } catch (const Error&) {
      ++refused;
    }
  }
  CHECK(refused > rounds / 10);
  CHECK(refused < rounds * 9 / 10);
}

TEST_CASE("a damaged script gives an output or an error") {
  const LinkFixture shop;
  const std::string object = shop.compile("varied.cc", varied_source);
  const std::vector<std::string> words = split(
      "MEMORY { rom ( rx ) : ORIGIN = 4K , LENGTH = 1M } PHDRS { code PT_LOAD FILEHDR PHDRS ; } "
      "SECTIONS { . = 4K + SIZEOF_HEADERS ; .text ALIGN ( 16 ) : AT ( 8K ) { KEEP ( * ( SORT ( "
      ".text* ) ) ) "
      ". += 3 ; LONG ( a / 2 ) } > rom : code = 0x90 .data : { PROVIDE ( b = . ) ; * ( .data* .got "
      ") } > rom "
      "a = DEFINED ( c ) ? b : ADDR ( .data ) ; /DISCARD/ : { * ( .comment ) } }",
      " ");
  std::mt19937 random(1);
  size_t linked = 0;
  constexpr size_t rounds = 3000;
  for (size_t round = 0; round < rounds; ++round) {
    std::vector<std::string> changed = words;
    for (size_t count = round % 3; count > 0; --count)
      changed[random() % words.size()] = random() % 3 == 0 ? "" : words[random() % words.size()];
    replace_file(shop.path("script"), join(changed, " "));
    LinkRequest request{
        .inputs = {{object}}, .output = shop.path("out"), .kind = OutputKind::shared};
    try {
      expand_script({.path = shop.path("script"), .is_main_script = true}, {}, &request);
      link(request);
      ++linked;
    } catch (const Error&) {
      REQUIRE(round % 3 != 0);
    }
  }
  CHECK(linked > rounds / 3);
  CHECK(linked < rounds);
}

TEST_CASE("a damaged object is linked or refused") {
  const LinkFixture shop;
  check_damage_is_survived(shop, shop.compile("varied.cc", varied_source));
}

TEST_CASE("a damaged archive is linked or refused") {
  const LinkFixture shop;
  LinkFixture::run({"ar", "rcD", shop.path("lib.a"),
                    shop.compile("a_long_member_name.cc", varied_source),
                    shop.compile("b.c", "int common;")});
  check_damage_is_survived(shop, shop.path("lib.a"));
}

TEST_CASE("the archive reader returns what ar was given") {
  std::mt19937 random(4);
  for (int round = 0; round < 10; ++round) {
    const LinkFixture shop;
    std::vector<std::pair<std::string, std::string>> members(1 + random() % 8);
    std::vector<std::string> command{"ar", "qc", shop.path("lib.a")};
    for (auto& [name, contents] : members) {
      name = std::to_string(command.size()) + std::string(random() % 30, 'n');
      contents.assign(random() % 50, static_cast<char>('a' + random() % 26));
      replace_file(command.emplace_back(shop.path(name)), contents);
    }
    LinkFixture::run(command);
    const std::string bytes = read_file(shop.path("lib.a"));
    const linker::Archive archive(bytes_of(bytes));
    std::vector<std::pair<std::string, std::string>> read;
    for (const uint64_t offset : archive.members())
      read.emplace_back(archive.member(offset).name, text_of(archive.member(offset).contents));
    CHECK(read == members);
  }
}

TEST_CASE("renamings change what an archive member defines and asks for") {
  const LinkFixture shop;
  LinkFixture::run(
      {"ar", "rc", shop.path("lib.a"),
       shop.compile("member.c", "int f() { return 1; } int uses_f() { return f(); }")});
  const std::string main = shop.compile("main.c", R"(
    #include <stdio.h>
    int uses_f(), original() __attribute__((weak));
    __attribute__((weak)) int f() { return 2; }
    int main() { printf("%d %d %d", f(), uses_f(), original ? original() : 0); })");
  const auto renaming = std::make_shared<TableRenaming>();
  const LinkRequest request{.inputs = {{main}, {shop.path("lib.a"), renaming}}};
  CHECK(shop.output_of(request) == "1 1 0");
  renaming->definitions["f"] = {};
  CHECK(shop.output_of(request) == "2 2 0");
  renaming->definitions["f"] = {{.name = "f", .yields = true}, {"original"}};
  CHECK(shop.output_of(request) == "2 2 1");
  renaming->references["f"] = "original";
  CHECK(shop.output_of(request) == "2 1 1");
}

TEST_CASE("a renaming's hidden names are not exported") {
  const LinkFixture shop;
  const auto renaming = std::make_shared<TableRenaming>();
  renaming->definitions["f"] = {{.name = "f", .hidden = true}, {"g"}};
  link({.inputs = {{shop.compile("f.c", "void f() {}"), renaming}},
        .output = shop.path("lib.so"),
        .kind = OutputKind::shared});
  const std::vector<ListedSymbol> symbols = list_symbols(shop.path("lib.so"));
  REQUIRE(symbols.size() == 1);
  CHECK(symbols[0].name == "g");
}

TEST_CASE("an initializer group runs only when it is asked to") {
  const LinkFixture shop;
  LinkInput part{shop.compile("part.cc", R"(
    extern "C" int printf(const char*, ...) noexcept;
    struct Noisy { Noisy() { printf("made "); } ~Noisy() { printf("gone "); } } noisy;
    __attribute__((constructor(200))) static void early() { printf("early "); }
    __attribute__((destructor)) static void late() { printf("late "); })")};
  part.initializer_group = 0;
  const std::string main = shop.compile("main.c", R"(
    #include <stdio.h>
    void part_init(), part_fini();
    int main() { printf("main "); part_init(); part_fini(); printf("end"); })");
  CHECK(shop.output_of({.inputs = {{main}, part}, .initializer_groups = {{"part"}}}) ==
        "main early made gone late end");
}

TEST_CASE("every file read or missed is logged") {
  const LinkFixture shop;
  make_folders(shop.path("first"));
  LinkFixture::run({"ar", "rcT", shop.path("libthin.a"), shop.compile("main.c", "int main() {}")});
  replace_file(shop.path("script"), "GROUP(-lthin)");
  InputLog log;
  shop.output_of({.inputs = {{shop.path("script")}},
                  .library_paths = {shop.path("first"), shop.path(".")},
                  .log = &log});
  std::string logged;
  for (const Input& input : log.all()) logged += input.path + "\n";
  for (const char* name : {"/script\n", "/first/libthin.a\n", "/main.c.o\n", "/libc.so.6\n"})
    CHECK(logged.find(name) != std::string::npos);
}

}  // namespace
}  // namespace omos
