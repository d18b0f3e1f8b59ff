// The reader and the m-graph: examples, limits, and seeded properties.
#include <catch2/catch_test_macros.hpp>

#include <random>

#include "base/files.h"
#include "server/blueprint/graph.h"

namespace omos {
namespace {

std::string spelled(const std::vector<Form>& forms) {
  std::string text;
  for (const Form& form : forms) {
    if (!text.empty()) text += ' ';
    if (form.kind == Form::Kind::list) text += fmt::format("({})", spelled(form.items));
    if (form.kind == Form::Kind::string) text += string_literal(form.text);
    if (form.kind == Form::Kind::integer) text += std::to_string(form.number);
    if (form.kind == Form::Kind::word) text += form.text;
  }
  return text;
}

// What the text reads as, or the error.
std::string reading(std::string_view text) {
  try {
    return spelled(read_forms("b", text));
  } catch (const Error& error) {
    return error.what();
  }
}

bool has(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

std::string repeated(std::string_view text, size_t count) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

Form random_form(std::mt19937_64& random, int depth) {
  Form form{.kind = static_cast<Form::Kind>(random() % (depth < 5 ? 4 : 3)), .number = random()};
  if (form.kind == Form::Kind::word) form.text = fmt::format("/é$-{}.o", random() % 100);
  for (size_t left = random() % 6; left > 0; --left) {
    if (form.kind == Form::Kind::string) form.text += static_cast<char>(1 + random() % 255);
    if (form.kind == Form::Kind::list) form.items.push_back(random_form(random, depth + 1));
  }
  return form;
}

std::string outline(const Node& node) {
  if (node.op == Op::blueprint) return outline(*node.operands[0]);
  if (node.op == Op::file) return fmt::format("<{}>", node.path.substr(node.path.find('/', 5) + 1));
  if (node.op < Op::list || node.op == Op::it) return node.text;
  std::string text(operator_name(node.op));
  for (const NodePtr& operand : node.operands) text.append(" ").append(outline(*operand));
  return fmt::format("({})", text);
}

class Folder {
 public:
  void write(const std::string& name, std::string_view text) const {
    make_folders(folder_of(path(name)));
    replace_file(path(name), text);
  }
  std::string path(const std::string& name) const { return path_from(scratch_.path(), name); }

  // The graph of a blueprint with this text, or the error. A file that holds "object" is one.
  std::string graph(std::string_view text) {
    write("main.omos", text);
    inputs = InputLog();
    const auto finder = [](Bytes contents) {
      return text_of(contents) == "object" ? std::nullopt : std::optional(text_of(contents));
    };
    const auto is_loader = [](const std::string&, InputLog&) { return false; };
    try {
      return outline(
          *build_graph(path("main.omos"), {{path("root")}, inputs}, {finder, is_loader}, inputs));
    } catch (const Error& error) {
      return error.what();
    }
  }

  InputLog inputs;

 private:
  ScratchFolder scratch_;
};

}  // namespace

TEST_CASE("atoms") {
  CHECK(reading("(a 0x1F 10 10x 0x)") == "(a 31 10 10x 0x)");
  CHECK(read_forms("b", R"("\x41\101\t\"\\\1")")[0].text == "AA\t\"\\\\1");
  CHECK(reading("\xef\xbb\xbf#!/usr/bin/omos\r\n; note\r\n(a \"1\r\n2\")") == R"((a "1\n2"))");
}

TEST_CASE("an error gives the place, the line, a caret and a remedy") {
  CHECK(reading("\n é (merge a") ==
        "b:2:4: this ( is never closed\n   é (merge a\n     ^\n  add the missing )");
  CHECK(has(reading("(a))"), "b:1:4: this ) closes nothing"));
  CHECK(has(reading("(a \"b)"), "b:1:4: this string is never closed"));
  CHECK(has(reading(R"("\q")"), "b:1:2: unknown escape"));
  CHECK(has(reading(R"("\x00")"), "zero byte"));
  CHECK(has(reading("18446744073709551616"), "64 bits"));
  CHECK(has(reading("\xff\xfe("), "UTF-16"));
}

TEST_CASE("limits") {
  CHECK(reading(repeated("(", 1000) + repeated(")", 1000)).size() == 2000);
  CHECK(has(reading(repeated("(", 1001)), "1000 levels"));
  CHECK(has(reading(std::string(max_blueprint_size + 1, ' ')), "16 MiB"));

  Folder folder;
  folder.write("a", "object");
  CHECK(folder.graph(repeated("(merge ", 1000) + "a" + repeated(")", 1000)).ends_with("))"));
  const auto rebinding = [&](std::string_view binding, size_t count) {
    return folder.graph(fmt::format("(let ((x a) {}) x)", repeated(binding, count)));
  };
  CHECK(has(rebinding("(x (merge x x))", 40), "a million nodes"));
  CHECK(has(rebinding("(x (merge x))", 2000), "1000 levels"));
  CHECK(has(rebinding("(x (concat x x))", 40), "16 MiB"));
}

TEST_CASE("what is written reads back, and damage to it is an error at worst") {
  std::mt19937_64 random(1993);
  for (int round = 0; round < 3000; ++round) {
    std::string text = spelled({random_form(random, 0), random_form(random, 0)});
    REQUIRE(reading(text) == text);
    for (int edit = 0; edit < 3; ++edit)
      text[random() % text.size()] = random() % 2 == 0 ? "()\"\\; \n"[random() % 7] : random();
    const std::string damaged = reading(text);
    if (!damaged.starts_with("b:")) REQUIRE(reading(damaged) == damaged);
  }
}

TEST_CASE("a name is sought from the file that it is written in") {
  Folder folder;
  for (const char* name : {"a.o", "root/a.o", "objects/b.o", "objects/deeper/c.o"})
    folder.write(name, "object");
  folder.write("objects/b.c", "int b;");
  folder.write("root/lib/own.omos", "../a.o");
  folder.write("root/with-own.omos", "(hide $1 (merge a.o $2))");
  CHECK(folder.graph("(with_own \"f\" \"a.o\")") == "(hide f (merge <root/a.o> <a.o>))");
  CHECK(folder.graph("(with-own f (with-own g /lib/own))") ==
        "(hide f (merge <root/a.o> (hide g (merge <root/a.o> <root/lib/../a.o>))))");
  CHECK(folder.graph("objects") == "(list <objects/b.o> (list <objects/deeper/c.o>))");
  CHECK(folder.graph("(let ((x a.o) (y (list x x))) (within z (copy_as p q it) y))") ==
        "(within z (copy-as p q it) (list <a.o> <a.o>))");
  CHECK(folder.graph("(constraint-list \"T\" 0x10) a.o") ==
        "(specialize lib-constrained (list T 0x10) <a.o>)");
  CHECK(has(folder.graph("(with-own f)"), "operand $2 was not given"));
  CHECK(has(folder.graph("(with-own f a.o a.o)"), "too many operands for with-own"));
  CHECK(has(folder.graph("(with-onw f a.o)"), "did you mean with-own?"));
}

TEST_CASE("a namespace entry that would hide a file is an input") {
  Folder folder;
  folder.write("a.o", "object");
  REQUIRE(folder.graph(folder.path("a.o")) == "<a.o>");
  const std::string rival = folder.path("root") + folder.path("a.o.omos");
  folder.write(rival, "");
  CHECK_FALSE(folder.inputs.note(InputKind::presence, rival).stamp.present());
}

TEST_CASE("malformed graphs") {
  Folder folder;
  folder.write("a", "object");
  folder.write("other.omos", "(merge a main.omos)");
  folder.write("script", "#!/bin/sh\nls\n");
  CHECK(has(folder.graph("other"),
            fmt::format("{0} -> {1} -> {0}", folder.path("main.omos"), folder.path("other.omos"))));
  CHECK(has(folder.graph("(mrege a)"), "did you mean merge?"));
  CHECK(has(folder.graph("(hide a)"), "write (hide RE M)"));
  CHECK(has(folder.graph("(hide (merge a) a)"), "a string is expected"));
  CHECK(has(folder.graph("a a"), "one module expression"));
  CHECK(has(folder.graph("; nothing"), "no module expression"));
  folder.write("a.c", "int a;");
  CHECK(has(folder.graph("a.c"), "write (source LANG a.c)"));
  CHECK(has(folder.graph("script"), "is a script for /bin/sh"));
  CHECK(has(folder.graph("missing.o"), "missing.o: no such file"));
}

}  // namespace omos
