// Evaluation: what a node's value is, and how often it is computed.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/process.h"
#include "server/emit/emitter.h"
#include "server/eval/context.h"

namespace omos::modules {
namespace {

using Catch::Matchers::ContainsSubstring;
using Names = std::set<std::string>;

class CountingEvaluator : public Evaluator {
 public:
  using Evaluator::Evaluator;
  std::map<Op, size_t> applied;

 protected:
  Module apply(const Node& node) override {
    ++applied[node.op];
    return Evaluator::apply(node);
  }
};

// One evaluation after another, over one store.
struct Blueprints {
  std::string write(const std::string& name, const std::string& text) const {
    std::string path = path_from(folder.path(), name);
    replace_file(path, text);
    return path;
  }

  Module evaluate(const std::string& text) {
    inputs = InputLog(evaluation.derived_folder);
    graph = graph_of(write("main.omos", text), evaluation);
    return evaluator.emplace(evaluation).evaluate_whole(*graph);
  }

  // Links it with the C library, runs it, and returns the exit status.
  int run(const std::string& text) {
    Module module = evaluate(fmt::format("(merge {} (library \":crt1.o\"))", text));
    evaluator->add_library_runtime(module, *graph);
    return run_process({Emitter(module, *graph, *evaluator).program().executable}).status;
  }

  ScratchFolder folder;
  InputLog inputs;
  Evaluation evaluation{folder.path(), {}, folder.path() + "/derived", &inputs};
  NodePtr graph;
  std::optional<CountingEvaluator> evaluator;
};

constexpr const char* counter = R"((source "c" "int count; int next(void) { return ++count; }"))";

TEST_CASE_METHOD(Blueprints, "operators change the names that a module defines") {
  const auto names = [&](const std::string& call) {
    return evaluate(fmt::format("({} {})", call, counter)).defined_names();
  };
  CHECK(names("merge") == Names{"count", "next"});
  CHECK(names("hide ^count") == Names{"next"});
  CHECK(names("show ^count") == Names{"count"});
  CHECK(names("copy-as ^next$ step") == Names{"count", "next", "step"});
  CHECK(names("rename ^next$ step") == Names{"count", "step"});
  CHECK(evaluator->warnings().empty());
  names("hide nothing");
  CHECK_THAT(evaluator->warnings().at(0), ContainsSubstring("matches no symbol"));
}

TEST_CASE_METHOD(Blueprints, "eight doublings by let cost eight evaluations") {
  std::string text = R"((library ":libm.so.6"))";
  for (int level = 0; level < 8; ++level)
    text = fmt::format(R"((let ((x (freeze "^cos$" {}))) (merge x x)))", text);
  const Module module = evaluate(text);
  CHECK(evaluator->applied[Op::library] == 1);
  CHECK(evaluator->applied[Op::freeze] == 8);
  CHECK(evaluator->applied[Op::merge] == 8);
  CHECK(module.parts.at(0).binding("cos").names.size() == 2);  // its own, and one private name
}

TEST_CASE_METHOD(Blueprints, "a blueprint that is named twice is evaluated once") {
  write("shared.omos", fmt::format("(hide ^count {})", counter));
  CHECK(evaluate("(merge (rename next a shared) (rename next b shared))").defined_names() ==
        Names{"a", "b"});
  CHECK(evaluator->applied[Op::source] == 1);
  CHECK(evaluator->applied[Op::hide] == 1);
}

TEST_CASE_METHOD(Blueprints, "an operator's calls with other operands are other nodes") {
  write("as.omos", fmt::format("(rename next $1 (hide ^count {}))", counter));
  CHECK(evaluate("(merge (as a) (as b))").defined_names() == Names{"a", "b"});
  CHECK(evaluator->applied[Op::rename] == 2);
  CHECK(evaluator->applied[Op::hide] == 1);
}

TEST_CASE_METHOD(Blueprints, "each use of shared objects keeps its own hidden state") {
  CHECK(run(fmt::format(R"((let ((m (hide ^count {})))
      (merge (rename next a m) (rename next b m)
             (source "c" "int a(), b(); int main() {{ a(); a(); return 10 * a() + b(); }}"))))",
                        counter)) == 31);
  CHECK(evaluator->applied[Op::hide] == 1);
}

TEST_CASE_METHOD(Blueprints, "each use of shared objects keeps its own constructors") {
  CHECK(run(R"((let ((m (initializers m (source "c" "static int state;
                           __attribute__((constructor)) static void set() { state += 3; }
                           int m_get() { return state; }"))))
      (merge (rename ^m_ a_ m) (rename ^m_ b_ m)
             (source "c" "void a_init(); int a_get(), b_get();
                          int main() { a_init(); return 10 * a_get() + b_get(); }"))))") == 30);
  CHECK(evaluator->applied[Op::initializers] == 1);
}

TEST_CASE_METHOD(Blueprints, "within evaluates for each library only what uses it") {
  const Module module = evaluate(R"((within "^lib(m|resolv).so"
      (merge (hide "^(cos|ns_get16)$" it) (hide ^crypt (library ":libdl.so.2")))
      (merge (library ":libm.so.6") (library ":libresolv.so.2"))))");
  CHECK(evaluator->applied[Op::hide] == 3);
  CHECK(evaluator->applied[Op::library] == 3);
  const Names names = module.defined_names();
  CHECK((names.contains("sin") && !names.contains("cos") && !names.contains("ns_get16")));
}

TEST_CASE_METHOD(Blueprints,
                 "a node whose surroundings matter is evaluated for each kind of them") {
  const Module module = evaluate(fmt::format(R"((let ((m (specialize "lib-constrained" {})))
      (merge m (rename next other (hide ^count (specialize "lib-dynamic-impl" m))) m)))",
                                             counter));
  const auto count = [&](FileKind kind) {
    return std::ranges::count_if(module.parts, [&](const Part& part) {
      return part.unit->kind == kind && part.specializations.contains("lib-constrained") &&
             part.named;
    });
  };
  CHECK(count(FileKind::shared_library) == 1);
  CHECK(count(FileKind::object) == 1);
  CHECK(evaluator->applied[Op::specialize] == 3);
}

TEST_CASE_METHOD(Blueprints, "a library is linked once, whatever its clients did before it") {
  write("library.omos", fmt::format(R"((specialize "lib-constrained" (hide ^count {})))", counter));
  const auto results = [&] {
    std::map<std::string, FileStamp> stamps;
    for (const std::string& name : list_folder(evaluation.derived_folder))
      if (name.ends_with(".result") || name.ends_with(".so"))
        stamps[name] = stamp_of(path_from(evaluation.derived_folder, name));
    return stamps;
  };
  const std::string first = evaluate("library").parts.at(0).unit->path;
  const auto after_first = results();
  REQUIRE(after_first.size() == 3);  // the library, and the results of its compilation and link

  const Module client = evaluate(R"((merge (freeze ^cos$ (library ":libm.so.6")) library))");
  CHECK(std::ranges::count(client.parts, first, [](const Part& part) { return part.unit->path; }) ==
        1);
  CHECK((results() == after_first));
}

TEST_CASE_METHOD(Blueprints, "a within elsewhere does not make a second library of one") {
  const Module module = evaluate(fmt::format(R"((merge (specialize "lib-constrained" {0})
      (within ^libm it (library ":libm.so.6")) (specialize "lib-constrained" {0})))",
                                             counter));
  CHECK(std::ranges::count_if(module.parts, [](const Part& part) {
          return part.specializations.contains("lib-constrained") && part.named;
        }) == 1);
}

TEST_CASE_METHOD(Blueprints, "a pass is one pass wherever its value is used") {
  write("pass.so", "");
  evaluate(R"((let ((p (pass pass.so (library ":libm.so.6")))) (merge p (freeze ^cos$ p))))");
  CHECK(evaluator->plugin_passes.size() == 1);
}

TEST_CASE_METHOD(Blueprints, "a pass is refused unless its module is whole files of the program") {
  write("pass.so", "");
  const std::string main = R"((source "c" "int main() {}"))";
  CHECK_THROWS_WITH(run(fmt::format("{} (pass pass.so {})", main, counter)),
                    ContainsSubstring("would also change (source ...)"));
  CHECK_THROWS_WITH(run(main + " (pass pass.so (list))"),
                    ContainsSubstring("nothing of this pass's module"));
}

TEST_CASE_METHOD(Blueprints, "a link is made again when a name in it changes") {
  const auto program = [&](const char* chosen) {
    return run(fmt::format(R"((rename ^{}$ main (source "c"
        "int one() {{ return 1; }} int two() {{ return 2; }}")))",
                           chosen));
  };
  CHECK(program("one") == 1);
  CHECK(program("two") == 2);
  CHECK(program("one") == 1);
}

}  // namespace
}  // namespace omos::modules
