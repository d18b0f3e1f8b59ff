// What linker scripts say about the layout, as it was written.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <variant>
#include <vector>

#include "server/link/link.h"
#include "server/link/script/reader.h"

namespace omos::linker {

struct OutputRule;

struct Expression {
  enum class Kind { number, symbol, operation };
  Kind kind = Kind::number;
  std::string text;  // a symbol, which may be `.`; an operator; or a function
  uint64_t number = 0;
  std::string argument;  // the section, region or symbol that a function names; ASSERT's message
  std::vector<Expression> operands;
  ScriptPlace place;
  size_t depth = 0;
};

struct Assignment {
  std::string symbol;  // `.` for the location counter, and empty for an ASSERT
  Expression value;
  bool provided = false;  // only if something uses it and nothing defines it
  bool hidden = false;
};

// FILE(SECTION...), which chooses input sections.
struct InputRule {
  struct Pattern {
    std::string glob;
    std::vector<std::string> excluded_files;
    std::vector<SectionSort> sorts;  // the first is the most significant
  };
  uint32_t number = 0;  // in the order written, which is also that of precedence
  const OutputRule* output = nullptr;
  ScriptPlace place;
  std::string file;
  std::vector<std::string> excluded_files;
  bool sorts_files = false;
  bool keeps = false;
  uint64_t with_flags = 0;
  uint64_t without_flags = 0;
  std::vector<Pattern> patterns;
};

// BYTE, SHORT, LONG or QUAD.
struct Datum {
  size_t size;
  Expression value;
};

// What fills the gaps from here on: these bytes, or else the value as four.
struct Fill {
  std::string bytes;
  Expression value;
};

// NAME : { ... }, which describes an output section.
struct OutputRule {
  enum class Type { as_inputs, no_load, unallocated, read_only };
  enum class Condition { none, read_only, writable };
  bool discards() const { return name == "/DISCARD/"; }

  std::string name;
  ScriptPlace place;
  Type type = Type::as_inputs;
  Condition condition = Condition::none;
  bool aligns_with_input = false;
  std::optional<Expression> address;
  std::optional<Expression> load_address;
  std::optional<Expression> alignment;
  std::optional<Expression> member_alignment;
  std::optional<Fill> fill;
  std::string region;
  std::string load_region;
  std::vector<std::string> segments;
  const OutputRule* names_segments = nullptr;  // itself, or the last before it that names some
  bool is_inserted = false;
  std::vector<std::variant<Assignment, const InputRule*, Datum, Fill>> body;
};

struct MemoryRegion {
  std::string name;
  std::string attributes;
  Expression origin;
  Expression length;
};

// An entry of PHDRS.
struct SegmentRule {
  std::string name;
  ScriptPlace place;
  uint32_t type = 0;
  bool has_file_header = false;
  bool has_program_headers = false;
  std::optional<Expression> load_address;
  std::optional<Expression> flags;
};

using Statement = std::variant<Assignment, const OutputRule*>;

// The statements before an INSERT.
struct Insertion {
  std::vector<Statement> statements;
  std::string anchor;
  bool after = false;
  ScriptPlace place;
};

// All the scripts of a link together.
struct LinkScript {
  // Otherwise `statements` follow the default layout.
  bool replaces_default() const { return has_main_sections && insertions.empty(); }

  std::vector<Statement> statements;
  std::vector<Insertion> insertions;
  bool has_main_sections = false;  // or MEMORY or PHDRS, in a script that -T named
  std::deque<OutputRule> outputs;
  std::multimap<std::string_view, const OutputRule*> output_named;
  std::deque<InputRule> rules;
  size_t inserted_rules = 0;  // the first ones, which precede the default layout's
  std::vector<MemoryRegion> regions;
  std::map<std::string, size_t, std::less<>> region_numbers;  // with REGION_ALIAS's names
  std::optional<std::vector<SegmentRule>> segments;
};

}  // namespace omos::linker
