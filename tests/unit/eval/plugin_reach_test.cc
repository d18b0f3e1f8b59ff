// Which names of a plugin a blueprint's operators reach, and what a view depends on.
#include "proto/plugin_reach.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstring>

#include "base/files.h"
#include "server/elf/elf_module.h"
#include "server/elf/library_search.h"
#include "server/emit/plugin_view.h"
#include "server/emit/program.h"

namespace omos {
namespace {

using Catch::Matchers::ContainsSubstring;
using launch::NameUse;

struct Reach {
  // `stock` and `linked` are programs of the two kinds.
  void evaluate(const std::string& text) {
    replace_file(file, fmt::format(R"((let ((stock /bin/true)
                                            (main (source "c" "int main(void) {{ return 0; }}"))
                                            (rest (list (library ":crt1.o") (library "c")))
                                            (linked (merge main rest)))
                                        {}))",
                                   text));
    program = evaluate_program(file, evaluation);
  }

  bool reaches(NameUse use, const char* name) const {
    REQUIRE_FALSE(program.plugin_reach.empty());
    std::vector<uint64_t> table(program.plugin_reach.size() / sizeof(uint64_t));
    std::memcpy(table.data(), program.plugin_reach.data(), program.plugin_reach.size());
    return launch::is_reached(table.data(), use, name);
  }

  PluginView view_of_libm(const std::string& digest) {
    return evaluate_plugin_view(file, find_library("libm.so.6", nullptr, {}, inputs), digest,
                                evaluation);
  }

  ScratchFolder folder;
  std::string file = path_from(folder.path(), "main.omos");
  InputLog inputs;
  Evaluation evaluation{folder.path(), {}, folder.path() + "/derived", &inputs};
  Program program;
};

TEST_CASE_METHOD(Reach, "each operator reaches the names that it acts on") {
  for (const char* whole : {"stock", "linked"}) {
    for (const char* call :
         {"hide ^p_", "freeze ^p_", "restrict ^p_", "copy-as ^p_ q_", "rename-defs ^p_ q_"}) {
      CAPTURE(whole, call);
      evaluate(fmt::format("({} {})", call, whole));
      CHECK(program.changes_behaviour);
      CHECK(reaches(NameUse::definition, "p_one"));
      CHECK_FALSE(reaches(NameUse::definition, "q_one"));
      CHECK_FALSE(reaches(NameUse::reference, "p_one"));
      CHECK_FALSE(reaches(NameUse::file, "p_one"));
    }
  }
  evaluate("(rename-refs ^p_ q_ (within ^libp (hide ^r_ it) stock))");
  CHECK(reaches(NameUse::reference, "p_one"));
  CHECK(reaches(NameUse::file, "libp.so.1"));
  CHECK_FALSE(reaches(NameUse::definition, "r_one"));
}

TEST_CASE_METHOD(Reach, "some blueprints can change no plugin") {
  for (const char* text :
       {"stock", "linked", "(show . stock)", "(project . stock)", "(merge (hide ^p_ main) rest)",
        "(merge stock (hide ^p_ (library \":libm.so.6\")))",
        "(within ^libp (specialize \"no-direct-calls\" it) stock)"}) {
    CAPTURE(text);
    evaluate(text);
    CHECK(program.plugin_reach.empty());
  }
}

TEST_CASE_METHOD(Reach, "definitions that the global scope serves are exempt") {
  evaluate("(copy-as ^un real_un (hide ^unshare$ stock))");
  CHECK_FALSE(reaches(NameUse::definition, "unlink"));
  CHECK_FALSE(reaches(NameUse::definition, "ungetc"));
  CHECK(reaches(NameUse::definition, "unshare"));
  CHECK(reaches(NameUse::definition, "unheard_of"));
  CHECK_FALSE(reaches(NameUse::definition, "unheard_of.omos.1"));

  evaluate("(rename-refs ^unlink$ remove stock)");
  CHECK(reaches(NameUse::reference, "unlink"));
}

TEST_CASE_METHOD(Reach, "a view fits only the graph that it was asked for") {
  evaluate("(hide ^cos$ stock)");
  const std::string digest = program.graph_digest;
  evaluate("(hide  ^cos$ stock) ; the same\n");
  CHECK(program.graph_digest == digest);
  const ElfModule view(view_of_libm(digest).file);
  CHECK_FALSE(view.find_definition("cos"));
  CHECK(view.find_definition("sin"));

  evaluate("(hide ^none$ stock)");
  CHECK(view_of_libm(program.graph_digest).file.empty());
  CHECK_THROWS_WITH(view_of_libm(digest), ContainsSubstring("has changed since"));
}

TEST_CASE_METHOD(Reach, "the digest covers a source file") {
  std::set<std::string> digests;
  for (const char* source : {"int value = 1;", "int value = 22;"}) {
    replace_file(path_from(folder.path(), "value.c"), source);
    evaluate("(merge stock (source \"c\" value.c))");
    digests.insert(program.graph_digest);
  }
  CHECK(digests.size() == 2);
}

TEST_CASE_METHOD(Reach, "a view and its companion are among the inputs") {
  evaluate(R"((override stock (stubs ^cos$ ".globl \0; .type \0, @function; \0: ret" stock)))");
  const std::string view = view_of_libm(program.graph_digest).file;
  const std::string companion = ElfModule(view).needed().at(0);
  CHECK(folder_of(companion) == evaluation.derived_folder);
  for (const std::string& path : {view, companion})
    CHECK(std::ranges::count(inputs.all(), path, &Input::path) > 0);
  CHECK(evaluate_plugin_view(file, companion, program.graph_digest, evaluation).file.empty());
}

}  // namespace
}  // namespace omos
