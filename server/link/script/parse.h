// The parsers of the parts of a script. Each complains with the file, the line and the cause.
#pragma once

#include <functional>

#include "server/link/script/syntax.h"

namespace omos::linker {

// The value of the keyword that comes next, if it is one of these.
template <typename Value, size_t count>
std::optional<Value> accept_one_of(ScriptReader& reader,
                                   const std::pair<std::string_view, Value> (&keywords)[count]) {
  for (const auto& [keyword, value] : keywords)
    if (reader.accept(keyword)) return value;
  return std::nullopt;
}

// In expressions.cc. They leave the reader among Words::expression.
Expression read_expression(ScriptReader& reader);
Expression read_parenthesized(ScriptReader& reader);
bool opens_assignment(ScriptReader& reader);  // or a PROVIDE, HIDDEN or ASSERT
Assignment read_assignment(ScriptReader& reader);
// Calls `visit` with the expression and all those within it.
void for_each_term(const Expression& expression,
                   const std::function<void(const Expression&)>& visit);

// What the commands that may stand anywhere need from the parser of the whole file.
struct ScriptContext {
  LinkScript& script;
  // After INCLUDE: calls the function until it has read all of that file.
  std::function<void(ScriptReader&, const std::function<void(ScriptReader&)>&)> include;
  std::function<void(ScriptReader&)> read_entry;
};

// In layout_commands.cc. Each reads a pair of braces.
void read_sections(ScriptReader& reader, const ScriptContext& context);
void read_memory(ScriptReader& reader, const ScriptContext& context);
void read_segments(ScriptReader& reader, LinkScript& script);

// In input_rules.cc.
InputRule read_input_rule(ScriptReader& reader);

}  // namespace omos::linker
