// Compilations and pkg-config's answers: what is remembered of them, in the store and in a memo.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>

#include "cache/freshness.h"
#include "server/eval/context.h"
#include "server/eval/node_evaluator.h"
#include "server/eval/runtime_libraries.h"

namespace omos::modules {
namespace {

using Texts = std::vector<std::string>;

struct Project {
  Project() {
    evaluation.progress = [this](std::string_view stage) { stages.emplace_back(stage); };
    write("a.h", "#define NAME first");
    write("a.c", "#include \"a.h\"\nint NAME(void) { int unused; return 0; }");
    write("b.c", "#include <stdio.h>\nint b;");
    graph = graph_of(write("main.omos", R"((source "c" (glob "*.c") "-Wall"))"), evaluation);
  }

  std::string path(const std::string& name) const { return path_from(folder.path(), name); }

  std::string write(const std::string& name, const std::string& text) const {
    replace_file(path(name), text);
    cache::await_clock_tick(stamp_of(path(name)).changed_ns);
    return path(name);
  }

  // With an empty log, which then shows what the evaluation looked at.
  std::set<std::string> evaluate() {
    inputs = InputLog(evaluation.derived_folder);
    stages.clear();
    return evaluator.emplace(evaluation).evaluate(*graph).defined_names();
  }

  bool has_noted(const std::string& noted) const {
    return std::ranges::count(inputs.all(), noted, &Input::path) != 0;
  }

  ScratchFolder folder;
  InputLog inputs;
  CompilationMemo memo;
  Evaluation evaluation{folder.path(), {}, path("derived"), &inputs};
  NodePtr graph;
  std::optional<NodeEvaluator> evaluator;
  Texts stages;
};

TEST_CASE_METHOD(Project, "the store keeps an object's warnings") {
  evaluate();
  CHECK(stages.at(0) == "compiling, 0 of 2 files done");
  const CompilerWarning fresh = evaluator->compiler_warnings().at(0);
  CHECK(fresh.object == name_of(evaluator->compiled_objects().at(0)));
  CHECK(fresh.text.starts_with(path("a.c") + ": In function"));
  CHECK(fresh.text.ends_with('\n'));
  evaluate();
  CHECK(stages.empty());
  REQUIRE(evaluator->compiler_warnings().size() == 1);
  CHECK(evaluator->compiler_warnings()[0].text == fresh.text);
  CHECK(evaluator->warnings().empty());
}

TEST_CASE_METHOD(Project, "a memo answers without looking, until it is told of a change") {
  evaluation.memo = &memo;
  evaluate();
  write("a.h", "#define NAME second");
  memo.forget({path("unrelated.h")});
  CHECK(evaluate().contains("first"));
  CHECK(inputs.all().empty());
  CHECK(evaluator->compiler_warnings().size() == 1);

  memo.forget({path("a.h")});
  CHECK(evaluate().contains("second"));
  CHECK(stages.at(0) == "compiling a.c");
  CHECK(has_noted(path("a.h")));
  CHECK(!has_noted(path("b.c")));
}

TEST_CASE_METHOD(Project, "a memo forgets by a folder that stands for absent headers") {
  evaluation.memo = &memo;
  evaluate();
  const std::string stand_in = "/usr/local/include";
  REQUIRE(has_noted(stand_in));
  memo.forget({stand_in});
  evaluate();
  CHECK(has_noted(stand_in));
  CHECK(stages.empty());  // the store still has it
}

TEST_CASE_METHOD(Project, "a memo does not give an object that has left the store") {
  evaluation.memo = &memo;
  evaluate();
  remove_tree(evaluation.derived_folder);
  CHECK(evaluate() == std::set<std::string>{"b", "first"});
  CHECK(!stages.empty());
}

TEST_CASE_METHOD(Project, "pkg-config's answer is remembered, with the files that it read") {
  const std::string head = "Name: n\nDescription: d\nVersion: 1\n";
  write("outer.pc", head + "Requires.private: inner\n");
  write("inner.pc", head + "Cflags: -DA=1\n");
  const std::string file = write("main.omos", R"((source "c" a.c (pkg-config-flags outer.pc)))");
  const auto flag = [&] {
    inputs = InputLog();
    return graph_of(file, evaluation)->operands[0]->operands[2]->text_at(0);
  };
  CHECK(flag() == "-DA=1");
  // Only an answer that comes from the store can be this one.
  for (const std::string& name : list_folder(evaluation.derived_folder))
    if (name.ends_with(".flags")) {
      const std::string stored = read_file(path("derived/" + name));
      write("derived/" + name, "-DB" + stored.substr(3));
    }
  CHECK(flag() == "-DB=1");
  CHECK(has_noted(path("inner.pc")));
  write("inner.pc", head + "Cflags: -DA=2\n");
  CHECK(flag() == "-DA=2");
}

TEST_CASE("flags call for the libraries that gcc's driver would add") {
  using Names = std::set<std::string>;
  CHECK(runtime_libraries_for({"-O2", "-fopenmp-simd", "-ftest-coverage"}).empty());
  CHECK(runtime_libraries_for({"-fopenmp", "-fno-openmp"}).empty());
  CHECK(runtime_libraries_for({"-fprofile-arcs", "-pthread"}) == Names{"gcov", "pthread"});
  CHECK(runtime_libraries_for({"-fsanitize=leak,address"}) == Names{"asan"});
  CHECK(runtime_libraries_for({"-fsanitize=shift", "-fno-sanitize=undefined"}).empty());
  CHECK(runtime_libraries_for({"-fsanitize=undefined", "-fno-sanitize=null"}) == Names{"ubsan"});
  CHECK(runtime_libraries_for({"-fsanitize=float-cast-overflow", "-fno-sanitize=undefined"}) ==
        Names{"ubsan"});
  CHECK(runtime_libraries_for({"-fsanitize=null", "-fsanitize-undefined-trap-on-error"}).empty());
}

}  // namespace
}  // namespace omos::modules
