// Whole builds of small programs, in this process, and their dumps.
#include "server/pipeline/build.h"

#include <algorithm>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/text.h"
#include "server/passes/plan.h"
#include "server/pipeline/dump.h"
#include "server/pipeline/placement.h"
#include "tests/unit/bind/fixtures.h"

namespace omos {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr const char* plain_library = "int get(void) { return 42; }";

struct SmallBuild {
  // A program that calls `get` in one library, and needs a second one.
  BuildRequest request_for(const std::string& library, const std::string& kind = "") const {
    const std::string program = shop.compile(
        "program", "int get(void); int main() { return get(); }",
        {shop.compile("libget.so", library),
         shop.compile("libfiller.so", "const char filler[400000] = {1};"), "-Wl,-z,now"});
    return request_of(kind.empty() ? fmt::format("\"{}\"", program)
                                   : fmt::format(R"((specialize "{}" "{}"))", kind, program));
  }

  BuildRequest request_of(const std::string& blueprint) const {
    replace_file(shop.path("program.omos"), blueprint);
    make_folders(shop.path("regions"));
    return {shop.path("program.omos"), "/", {}, 8 << 20, shop.path("state"), shop.path("regions")};
  }

  BuildResult build(BuildRequest request) {
    request.after_step = [&](std::string_view step, const BuildState& state) {
      steps.emplace_back(step);
      if (state.image != nullptr) modules = state.image->modules;
    };
    BuildResult result = build_image(request);
    UNSCOPED_INFO(result.message);
    return result;
  }

  const ImageModule& module(const std::string& name) const {
    const auto found = std::ranges::find(modules, shop.path(name), &ImageModule::path);
    REQUIRE(found != modules.end());
    return *found;
  }

  auto captures() const { return std::ranges::count(steps, "blocks"); }

  // The file of the first step with this name.
  static std::string dump_of(const std::vector<std::string>& paths, const std::string& step) {
    const auto found = std::ranges::find_if(
        paths, [&](const std::string& path) { return path.ends_with("-" + step + ".txt"); });
    REQUIRE(found != paths.end());
    return read_file(*found);
  }

  Workshop shop;
  std::vector<std::string> steps;
  std::vector<ImageModule> modules;
};

}  // namespace

TEST_CASE_METHOD(SmallBuild, "a build runs each pass once for each of its stages") {
  const BuildResult result = build(request_for(plain_library));
  REQUIRE(result.image);
  for (const PassRow& row : pass_rows) {
    INFO(row.name);
    CHECK(std::ranges::count(steps, row.name) == std::popcount(row.stages));
  }
  CHECK(module("program").counts.at("calls_direct") > 0);
  CHECK(module("libget.so").counts.at("routines_skipped") > 0);
  CHECK(list_folder(shop.path("regions")).size() == result.image->regions.size());
}

TEST_CASE_METHOD(SmallBuild, "a pass that is switched off leaves a module alone, and says so") {
  REQUIRE(build(request_for(plain_library, "no-direct-calls")).image);
  CHECK(!module("program").counts.contains("calls_direct"));
  CHECK(module("program").left_out.at("direct-calls") == "switched off by the blueprint");
}

TEST_CASE_METHOD(SmallBuild, "a static program gets only the passes that need no ld.so") {
  const std::string object = shop.compile("start.o", "void _start(void) { for (;;); }", {"-c"});
  REQUIRE(build(request_of(fmt::format("\"{}\"", object))).image);
  REQUIRE(modules.size() == 1);
  for (const PassRow& row : pass_rows) {
    INFO(row.name);
    CHECK((std::ranges::count(steps, row.name) > 0) == row.runs_on_static_programs);
  }
}

TEST_CASE_METHOD(SmallBuild, "the capture is repeated only after a failure that splitting caused") {
  SECTION("none") {
    REQUIRE(build(request_for(plain_library, "split")).image);
    CHECK(captures() == 1);
    CHECK(module("libget.so").counts.contains("references_moved"));
  }
  SECTION("a resolver that needs its data near its code") {
    const std::string library = R"(
      static char datum;
      static int answer(void) { return 42; }
      static void *choose(void) {
        char *volatile data = &datum, *volatile code = (char *)answer;
        if (data - code > 100000) __builtin_trap();
        return answer;
      }
      int get(void) __attribute__((ifunc("choose")));)";
    REQUIRE(build(request_for(library, "split")).image);
    CHECK(captures() == 2);
    CHECK(!module("libget.so").counts.contains("references_moved"));
    CHECK(module("libget.so").left_out.at("split").starts_with("loading failed"));
  }
  SECTION("a state file that cannot be locked") {
    make_folders(placement_file(shop.path("state")) + ".lock");
    CHECK(build(request_for(plain_library, "split")).error_number == EISDIR);
    CHECK(captures() == 1);
  }
}

TEST_CASE_METHOD(SmallBuild, "a warning of ld.so's refuses the image, whatever its words") {
  BuildRequest request = request_for(plain_library);
  request.variables = {fmt::format("LD_PRELOAD={}{}.so", shop.path(""), origin_probe)};
  const BuildResult result = build(request);
  CHECK(!result.image);
  CHECK(result.reason == Reason::load_failed);
}

TEST_CASE_METHOD(SmallBuild, "a dump shows what each pass changed, by name") {
  const std::string library =
      "int value; __attribute__((constructor)) static void set(void) { value = 0x77; }"
      "int get(void) { return value; }";
  const auto paths = dump_passes(request_for(library, "preinit"), shop.path("dump"));
  CHECK_THAT(dump_of(paths, "files"), ContainsSubstring("module " + shop.path("libget.so")));
  CHECK_THAT(dump_of(paths, "capture"), ContainsSubstring(" = canary[0]"));
  CHECK_THAT(dump_of(paths, "capture"), !ContainsSubstring(" -> "));
  CHECK_THAT(dump_of(paths, "identity"), ContainsSubstring(" <execve"));
  CHECK_THAT(dump_of(paths, "direct-calls"), ContainsSubstring(" <main+0x"));
  CHECK_THAT(dump_of(paths, "direct-calls"), !ContainsSubstring(" <execve>"));
  CHECK_THAT(dump_of(paths, "preinit"), ContainsSubstring(" 0x77"));
  CHECK_THAT(dump_of(paths, "concatenate"), ContainsSubstring("r-x code " + shop.path("program")));
  CHECK(!exists(shop.path("state")));
}

TEST_CASE_METHOD(SmallBuild, "two dumps of one program are the same") {
  const auto check = [&](const BuildRequest& request) {
    const auto first = dump_passes(request, shop.path("first"));
    const auto second = dump_passes(request, shop.path("second"));
    REQUIRE(first.size() == second.size());
    for (size_t index = 0; index < first.size(); ++index) {
      INFO(first[index]);
      CHECK((read_file(first[index]) == read_file(second[index])));
    }
  };
  SECTION("with split libraries") { check(request_for(plain_library, "split")); }
  SECTION("linked from an object") {
    const std::string object = shop.compile("start.o", "void _start(void) { for (;;); }", {"-c"});
    check(request_of(fmt::format("\"{}\"", object)));
  }
}

TEST_CASE_METHOD(SmallBuild, "a dump fails as the build does") {
  CHECK_THROWS_WITH(dump_passes(request_of("\"/no/such/program\""), shop.path("dump")),
                    ContainsSubstring("/no/such/program"));
}

}  // namespace omos
