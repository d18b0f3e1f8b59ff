// Sources, address constraints, the kinds of specialization, and "verified".
#include "server/eval/arguments.h"

#include <algorithm>

#include "base/digest.h"
#include "base/files.h"
#include "base/text.h"
#include "proto/passes.h"

namespace omos::modules {
namespace {

void verify(const Node& specialize) {
  constexpr std::string_view usage = R"(write (specialize "verified" (list "sha256" HEX) FILE))";
  const std::vector<const Node*> arguments = items_of(*specialize.operands[1]);
  if (specialize.operands.size() != 3 || arguments.size() != 2 || arguments[0]->text != "sha256")
    fail_at(specialize.where, "\"verified\" needs a digest", usage);
  const Node* file = specialize.operands[2].get();
  while (file->op == Op::blueprint || file->op == Op::specialize || file->op == Op::constrain)
    file = file->operands.back().get();
  if (file->op != Op::file) fail_at(file->where, "\"verified\" takes one file", usage);

  std::string expected = arguments[1]->text;
  for (char& c : expected) c = c >= 'A' && c <= 'F' ? c - 'A' + 'a' : c;
  if (const std::string actual = digest_of_file(file->path); actual != expected)
    fail_at(arguments[1]->where,
            fmt::format("{} has sha256 {}, not {}", file->path, actual, expected),
            "restore the file, or put the new digest here if you trust it");
}

}  // namespace

std::vector<const Node*> items_of(const Node& value) {
  if (value.op != Op::list) return {&value};
  std::vector<const Node*> items;
  for (const NodePtr& operand : value.operands)
    for (const Node* item : items_of(*operand)) items.push_back(item);
  return items;
}

std::vector<Compilation> compilations_of(const Node& source) {
  constexpr std::string_view usage = "write (source LANG TEXT [FLAGS])";
  Compilation common{.language = source.text_at(0),
                     .folder = folder_of(source.inclusion->path),
                     .where = source.where};
  if (source.operands.size() == 3 && source.operands[2]->op == Op::string) {
    common.flags = split(source.text_at(2), " \t\n");
  } else if (source.operands.size() == 3) {
    for (const Node* flag : items_of(*source.operands[2])) {
      if (flag->op > Op::integer) fail_at(flag->where, "flags are strings", usage);
      common.flags.push_back(flag->text);
    }
  }
  const Node& text = *source.operands[1];
  if (text.op == Op::string) {
    common.text = text.text;
    return {common};
  }
  if (text.op != Op::word && text.op != Op::list)
    fail_at(text.where, "a string, a file's bare name or a list of files is expected here", usage);
  std::vector<Compilation> compilations;
  for (const Node* file : items_of(text)) {
    Compilation& compilation = compilations.emplace_back(common);
    compilation.path = path_from(folder_of(file->inclusion->path), file->text);
    if (text.op == Op::list) compilation.where = file->where;
  }
  return compilations;
}

void add_constraints(const Node& spec, Constraints& constraints) {
  constexpr std::string_view usage =
      R"(constraints are "T" ADDR, "D" ADDR and "avoid" FROM TO, binding after "require")";
  const std::vector<const Node*> items = items_of(spec);
  Wish* wish = &constraints.preferred;
  for (size_t next = 0; next < items.size();) {
    const Node& key = *items[next++];
    const auto address = [&] {
      if (next == items.size() || items[next]->op != Op::integer)
        fail_at(key.where, fmt::format("an address must follow \"{}\"", key.text), usage);
      return Address{items[next++]->number};
    };
    const auto start = [&] {
      const Address given = address();
      if (wish == &constraints.required && given.value % page_size != 0)
        fail_at(items[next - 1]->where, fmt::format("{:#x} is not aligned to a page", given.value),
                "a required address is a multiple of 0x1000");
      return given;
    };
    if (key.text == "require") {
      wish = &constraints.required;
    } else if (key.text == "T") {
      wish->text = start();
    } else if (key.text == "D") {
      wish->data = start();
    } else if (key.text == "avoid") {
      const Range range{address(), address()};
      if (range.end <= range.start) fail_at(key.where, "FROM must lie below TO", usage);
      wish->avoid.push_back(range);
    } else {
      fail_at(key.where, fmt::format("unknown constraint {}", key.text), usage);
    }
  }
}

void check_specialization(const Node& specialize) {
  std::vector<std::string> kinds{"deep",        "fixed-addresses",  "lib-constrained",
                                 "lib-dynamic", "lib-dynamic-impl", "monitor",
                                 "reorder",     "verified"};
  for (const PassRow& pass : pass_rows)
    if (!pass.switch_name.empty()) kinds.emplace_back(pass.switch_name);
  std::ranges::sort(kinds);
  const Node& kind = *specialize.operands[0];
  if (std::count(kinds.begin(), kinds.end(), kind.text) == 0) {
    const std::string closest = closest_name(kind.text, kinds);
    fail_at(kind.where, fmt::format("unknown specialization \"{}\"", kind.text),
            closest.empty() ? "the kinds are " + join(kinds, ", ")
                            : fmt::format("did you mean \"{}\"?", closest));
  }
  if (kind.text == "verified")
    verify(specialize);
  else if (specialize.operands.size() == 3 && kind.text != "lib-constrained" &&
           kind.text != "monitor" && kind.text != "reorder")
    fail_at(specialize.operands[1]->where, fmt::format("\"{}\" takes no arguments", kind.text),
            "write (specialize KIND M)");
}

}  // namespace omos::modules
