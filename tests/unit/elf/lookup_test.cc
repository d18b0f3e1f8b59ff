// The rules of symbol lookup, with ld.so as the oracle.
#include <catch2/generators/catch_generators.hpp>

#include "server/elf/symbol_lookup.h"
#include "tests/unit/bind/fixtures.h"

namespace omos {
namespace {

// A library with the versions V1 to V3, and a variable under each spelling, such as "x@V1". The
// variable of spelling N holds `first` + N.
std::string library_defining(const Workshop& shop, const std::string& name,
                             const std::vector<std::string>& spellings, int first) {
  std::string source;
  for (const std::string& spelling : spellings) {
    source += spelling == "x" ? fmt::format("int x = {};\n", first)
                              : fmt::format("__attribute__((symver(\"{0}\"))) int x{1} = {1};\n",
                                            spelling, first);
    ++first;
  }
  replace_file(shop.path("versions"), "V1 {}; V2 {}; V3 {};");
  return shop.compile(name, source, {"-Wl,--version-script=" + shop.path("versions")});
}

TEST_CASE("a reference binds to the version and the file that ld.so chooses") {
  const std::string linked_against = GENERATE("x", "x@@V1", "x@@V2");
  const auto spellings = GENERATE(values<std::vector<std::string>>(
      {{"x"}, {"x@V1", "x@@V2"}, {"x@V2", "x@@V3"}, {"x@V2"}, {"x@V2", "x@V3"}, {"y@@V1"}}));
  CAPTURE(linked_against, spellings);
  const Workshop shop;
  library_defining(shop, "libfirst.so", {linked_against}, 10);
  const ElfModule second(library_defining(shop, "libsecond.so", {"x@V1", "x@@V2"}, 20));
  const ElfModule program(shop.compile("program", "extern int x; int main() { return x; }",
                                       {"-fPIC", shop.path("libfirst.so"), second.path()}));
  const ElfModule first(library_defining(shop, "libfirst.so", spellings, 10));

  const std::vector<const ElfModule*> modules{&program, &first, &second};
  std::optional<FoundDefinition> found;
  for (const DynamicSymbol& import : program.imports())
    if (import.name == "x") found = LookupScope(modules).look_up(0, import, SymbolUse::address);
  REQUIRE(found);
  CHECK(load<int>(modules[found->module]->bytes_at(found->symbol.value, sizeof(int))) ==
        run_process({program.path()}).status);
}

TEST_CASE("without a version, a relocation takes the oldest and dlsym the default") {
  for (const bool newest : {false, true}) {
    VersionChoice choice({.newest = newest});
    CHECK_FALSE(choice.offer(0, "V2", 3, false));
    CHECK(choice.offer(1, "V1", 2, true) == !newest);
    CHECK(choice.chosen() == size_t{newest ? 0U : 1U});
  }
}

TEST_CASE("of several default versions, none is taken") {
  VersionChoice choice({});
  for (const uint16_t index : {3, 4, 5}) choice.offer(index, "V", index, false);
  CHECK_FALSE(choice.chosen());
}

TEST_CASE(
    "a definition without a version stands for any, unless it is hidden or one is insisted on") {
  CHECK(VersionChoice({.name = "V1"}).offer(0, "", VER_NDX_GLOBAL, false));
  CHECK_FALSE(VersionChoice({.name = "V1"}).offer(0, "", VER_NDX_GLOBAL, true));
  CHECK_FALSE(VersionChoice({.name = "V1", .exact = true}).offer(0, "", VER_NDX_GLOBAL, false));
}

}  // namespace
}  // namespace omos
