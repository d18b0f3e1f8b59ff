// Parses SECTIONS, MEMORY and PHDRS.
#include <elf.h>

#include <algorithm>
#include <array>

#include "server/link/script/parse.h"

namespace omos::linker {
namespace {

// Reads items up to a closing brace. Any of them may be an INCLUDE of further ones.
void read_block(ScriptReader& reader, const ScriptContext& context,
                const std::function<void(ScriptReader&)>& read_item) {
  std::function<void(ScriptReader&)> read_any = [&](ScriptReader& inner) {
    if (inner.as(Words::sections).accept(";")) return;
    inner.accept("INCLUDE") ? context.include(inner, read_any) : read_item(inner);
  };
  const ScriptPlace opening = reader.place();
  reader.as(Words::sections).expect("{");
  while (!reader.as(Words::sections).accept("}")) {
    if (reader.at_end()) opening.complain("this `{` has no `}`");
    read_any(reader);
  }
}

// A plain hexadecimal number is a pattern of its own length.
Fill read_fill(ScriptReader& reader) {
  const std::string_view token = reader.as(Words::expression).peek();
  Fill fill{.value = read_expression(reader)};
  if (fill.value.kind != Expression::Kind::number || !token.starts_with("0x") ||
      token.find_first_of("kKmM") != std::string_view::npos)
    return fill;
  const std::string digits = std::string(token.size() % 2, '0').append(token.substr(2));
  for (size_t at = 0; at < digits.size(); at += 2)
    fill.bytes += static_cast<char>(std::stoi(digits.substr(at, 2), nullptr, 16));
  return fill;
}

void read_content(ScriptReader& reader, LinkScript& script, OutputRule& output) {
  if (opens_assignment(reader)) {
    output.body.emplace_back(read_assignment(reader));
    return;
  }
  reader.as(Words::files);
  if (const auto size = accept_one_of<size_t>(
          reader, {{"BYTE", 1}, {"SHORT", 2}, {"LONG", 4}, {"QUAD", 8}, {"SQUAD", 8}})) {
    output.body.emplace_back(Datum{*size, read_parenthesized(reader)});
  } else if (reader.accept("FILL")) {
    reader.expect("(");
    output.body.emplace_back(read_fill(reader));
    reader.expect(")");
  } else if (!reader.accept("CONSTRUCTORS")) {  // which means nothing in ELF
    const ScriptPlace place = reader.place();
    InputRule& rule = script.rules.emplace_back(read_input_rule(reader));
    rule.number = script.rules.size() - 1;
    rule.output = &output;
    rule.place = place;
    output.body.emplace_back(&rule);
  }
}

bool accept_type(ScriptReader& reader, OutputRule& output) {
  using Type = OutputRule::Type;
  if (reader.as(Words::expression).peek() != "(") return false;
  ScriptReader ahead = reader;
  ahead.word();
  if (ahead.peek() == "TYPE") ahead.complain("an output section's TYPE is not supported");
  const std::optional<Type> type = accept_one_of<Type>(ahead, {{"NOLOAD", Type::no_load},
                                                               {"READONLY", Type::read_only},
                                                               {"COPY", Type::unallocated},
                                                               {"INFO", Type::unallocated},
                                                               {"DSECT", Type::unallocated},
                                                               {"OVERLAY", Type::unallocated}});
  if (!type && ahead.peek() != ")") return false;
  ahead.expect(")");
  output.type = type.value_or(Type::as_inputs);
  reader = ahead;
  return true;
}

// From after the name to the opening brace.
void read_heading(ScriptReader& reader, OutputRule& output) {
  using Condition = OutputRule::Condition;
  if (reader.as(Words::sections).peek() == "{") reader.complain_of_token("`:`");
  if (!accept_type(reader, output) && reader.peek() != ":") {
    output.address = read_expression(reader);
    accept_type(reader, output);
  }
  reader.expect(":");
  if (reader.accept("AT")) output.load_address = read_parenthesized(reader);
  if (reader.accept("ALIGN")) output.alignment = read_parenthesized(reader);
  output.aligns_with_input = reader.accept("ALIGN_WITH_INPUT");
  if (reader.accept("SUBALIGN")) output.member_alignment = read_parenthesized(reader);
  output.condition = accept_one_of<Condition>(reader, {{"ONLY_IF_RO", Condition::read_only},
                                                       {"ONLY_IF_RW", Condition::writable}})
                         .value_or(Condition::none);
}

// What follows the closing brace.
void read_placement(ScriptReader& reader, OutputRule& output) {
  if (reader.as(Words::sections).accept(">")) output.region = reader.name("a memory region");
  if (reader.accept("AT")) {
    reader.expect(">");
    output.load_region = reader.name("a memory region");
    if (output.load_address) reader.complain("a section cannot have both AT(...) and AT>");
  }
  while (reader.accept(":")) output.segments.push_back(reader.name("a segment"));
  if (reader.accept("=")) output.fill = read_fill(reader);
  reader.accept(",");
}

void read_output(ScriptReader& reader, const ScriptContext& context) {
  LinkScript& script = context.script;
  OutputRule heading{.place = reader.place()};
  heading.name = reader.as(Words::sections).name("a section, an assignment or `}`");
  if (heading.name == "OVERLAY")
    heading.place.complain("OVERLAY is not supported; give each section its address and AT(...)");
  read_heading(reader, heading);
  OutputRule* output = &script.outputs.emplace_back(std::move(heading));
  script.output_named.emplace(output->name, output);
  script.statements.emplace_back(output);
  read_block(reader, context, [&](ScriptReader& inner) { read_content(inner, script, *output); });
  read_placement(reader, *output);
  if (!output->segments.empty()) {
    output->names_segments = output;
  } else if (script.outputs.size() > 1) {
    output->names_segments = script.outputs.end()[-2].names_segments;
  }
}

void read_region(ScriptReader& reader, LinkScript& script) {
  const ScriptPlace place = reader.place();
  MemoryRegion region{reader.name("a memory region or `}`")};
  if (reader.accept("("))
    while (!reader.accept(")")) region.attributes += reader.name("attributes or `)`");
  if (region.attributes.find_first_not_of("rwxailRWXAIL!") != std::string::npos)
    place.complain(
        fmt::format("the attributes `{}` are not among r, w, x, a, i, l and !", region.attributes));
  reader.expect(":");
  const auto read_value = [&](std::array<std::string_view, 3> spellings) {
    if (std::ranges::count(spellings, reader.as(Words::expression).peek()) == 0)
      reader.complain_of_token(spellings[0]);
    reader.word();
    reader.expect("=");
    Expression value = read_expression(reader);
    reader.accept(",");
    return value;
  };
  region.origin = read_value({"ORIGIN", "org", "o"});
  region.length = read_value({"LENGTH", "len", "l"});
  if (!script.region_numbers.emplace(region.name, script.regions.size()).second)
    place.complain(fmt::format("memory region {} is defined twice", region.name));
  script.regions.push_back(std::move(region));
}

uint32_t read_segment_type(ScriptReader& reader) {
  const auto known = accept_one_of<uint32_t>(reader, {{"PT_NULL", PT_NULL},
                                                      {"PT_LOAD", PT_LOAD},
                                                      {"PT_DYNAMIC", PT_DYNAMIC},
                                                      {"PT_INTERP", PT_INTERP},
                                                      {"PT_NOTE", PT_NOTE},
                                                      {"PT_SHLIB", PT_SHLIB},
                                                      {"PT_PHDR", PT_PHDR},
                                                      {"PT_TLS", PT_TLS},
                                                      {"PT_GNU_EH_FRAME", PT_GNU_EH_FRAME},
                                                      {"PT_GNU_STACK", PT_GNU_STACK},
                                                      {"PT_GNU_RELRO", PT_GNU_RELRO},
                                                      {"PT_GNU_PROPERTY", PT_GNU_PROPERTY}});
  if (known) return *known;
  const Expression type = read_expression(reader);
  if (type.kind != Expression::Kind::number)
    type.place.complain(fmt::format("`{}` is not a type of segment", type.text));
  return type.number;
}

}  // namespace

void read_sections(ScriptReader& reader, const ScriptContext& context) {
  read_block(reader, context, [&](ScriptReader& inner) {
    if (inner.accept("ENTRY")) {
      context.read_entry(inner);
    } else if (opens_assignment(inner)) {
      context.script.statements.emplace_back(read_assignment(inner));
    } else {
      read_output(inner, context);
    }
  });
}

void read_memory(ScriptReader& reader, const ScriptContext& context) {
  read_block(reader, context, [&](ScriptReader& inner) { read_region(inner, context.script); });
}

void read_segments(ScriptReader& reader, LinkScript& script) {
  if (!script.segments) script.segments.emplace();
  for (reader.as(Words::sections).expect("{"); !reader.as(Words::sections).accept("}");) {
    SegmentRule segment{.place = reader.place()};
    segment.name = reader.name("a segment or `}`");
    segment.type = read_segment_type(reader);
    while (!reader.accept(";")) {
      if (reader.accept("FILEHDR")) {
        segment.has_file_header = true;
      } else if (reader.accept("PHDRS")) {
        segment.has_program_headers = true;
      } else if (reader.accept("AT")) {
        segment.load_address = read_parenthesized(reader);
      } else if (reader.accept("FLAGS")) {
        segment.flags = read_parenthesized(reader);
      } else {
        reader.complain_of_token("FILEHDR, PHDRS, AT, FLAGS or `;`");
      }
    }
    if (script.segments->size() == 1000)
      segment.place.complain("there are more than 1,000 segments");
    script.segments->push_back(std::move(segment));
  }
}

}  // namespace omos::linker
