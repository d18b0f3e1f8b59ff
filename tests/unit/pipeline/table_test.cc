// The table of passes, and the switches that a blueprint sets for each module.
#include <catch2/catch_test_macros.hpp>

#include "base/text.h"
#include "server/passes/pass_table.h"

namespace omos {

TEST_CASE("each row has a name and a switch of its own, and a stage") {
  std::set<std::string_view> names;
  for (const PassRow& row : pass_rows) {
    INFO(row.name);
    CHECK(&row_of(row.id) == &row);
    CHECK(names.insert(row.name).second);
    CHECK(row.stages != 0);
    CHECK(!row.help.empty());
    if (row.switch_name.empty())
      CHECK(row.is_on_by_default);  // or it could never run
    else if (row.id == Pass::proven_init)
      CHECK(row.switch_name == "no-preinit");  // it is the part of preinit that is on by default
    else if (row.id == Pass::dlopen)
      CHECK(row.switch_name == "no-plugins");  // the pass called plugins runs the user's own
    else
      CHECK(row.switch_name == (row.is_on_by_default ? "no-" : "") + std::string(row.name));
    if (row.is_in_fastest) CHECK(!row.is_on_by_default);
  }
}

TEST_CASE("the passes over the image are in the order on which they rely") {
  CHECK(pass_rows.front().id == Pass::identity);
  CHECK(Pass::bind < Pass::plugins);
  CHECK(Pass::preinit < Pass::dlopen);
  CHECK(Pass::plugins < Pass::skip_empty);
  CHECK(Pass::share_code < Pass::direct_calls);
  CHECK(Pass::skip_empty < Pass::direct_calls);
  CHECK(Pass::direct_calls < Pass::preinit);
}

TEST_CASE("the loader's text of switches has each once, and no empty word") {
  constexpr auto text = pass_switches_and("more");
  std::vector<std::string> expected;
  for (const PassRow& row : pass_rows)
    if (!row.switch_name.empty()) expected.emplace_back(row.switch_name);
  expected.emplace_back("more");
  CHECK(std::string(text.begin(), text.end()) == join(expected, " ") + '\0');
}

TEST_CASE("a switch inverts the default for the modules that it names") {
  const Program program{.specializations = {{"no-hugepages", {"/a.so"}},
                                            {"preinit", {}},
                                            {"lib-constrained", {"/b.so"}}}};
  const PassSet named = passes_for(program, "/a.so");
  const PassSet other = passes_for(program, "/b.so");
  CHECK(!named.has(Pass::hugepages));
  CHECK(other.has(Pass::hugepages));
  for (const PassSet& passes : {named, other}) {
    CHECK(passes.has(Pass::preinit));
    CHECK(passes.has(Pass::bind));
    CHECK(!passes.has(Pass::split));
  }
}

TEST_CASE("reports name the switchable passes that are on for some module") {
  Image image;
  image.modules.resize(2);
  image.modules[0].passes.set(Pass::hugepages, false);
  image.modules[1].passes.set(Pass::preinit, true);
  for (ImageModule& module : image.modules) {
    module.passes.set(Pass::direct_calls, false);
    note_switched_off(module);
  }
  CHECK(join(passes_in_use(image), " ") ==
        "skip-empty proven-init preinit dlopen concatenate hugepages");
  CHECK(image.modules[0].is_left_out(Pass::hugepages));
  CHECK(image.modules[1].left_out ==
        std::map<std::string, std::string>{{"direct-calls", "switched off by the blueprint"}});
}

}  // namespace omos
