// Gives a script's expressions their values, while the layout is being made.
#pragma once

#include <unordered_set>

#include "server/link/script/syntax.h"
#include "server/link/state.h"

namespace omos::linker {

// Within an output section's description, a plain number counts from the section's start. An
// address in a section moves with the output, and needs a relocation where that can be loaded
// anywhere.
struct ScriptValue {
  enum class Kind { number, absolute, in_section };
  bool operator==(const ScriptValue&) const = default;

  uint64_t number = 0;  // the whole address, if it is one
  Kind kind = Kind::number;
  OutputSection* section = nullptr;  // where known
};

constexpr int most_layout_passes = 64;

// An expression may use what comes after it, and then sees the last pass's value. So passes are
// repeated until nothing changes, and only the one after that reports errors.
class ScriptEvaluator {
 public:
  enum class Stage { before_layout, settling, settled };
  explicit ScriptEvaluator(Linker& linker) : linker_(linker) {}

  void begin_pass(Stage stage);
  ScriptValue evaluate(const Expression& expression);
  uint64_t number(const Expression& expression) { return evaluate(expression).number; }
  // What assigning it would give.
  ScriptValue address(const Expression& expression);
  void assign(const Assignment& assignment);  // to a symbol
  // Gives the symbols their values, and returns the name of one that changed.
  std::optional<std::string> end_pass();
  void complain(const ScriptPlace& place, std::string_view cause) const;
  const MemoryRegion* region_named(const ScriptPlace& place, std::string_view name) const;

  // The state of the layout, which its maker keeps up to date.
  uint64_t dot = 0;
  bool in_section = false;
  OutputSection* section = nullptr;  // the current one, or the last
  uint64_t headers_size = 0;
  bool in_relro = false;  // from DATA_SEGMENT_ALIGN on
  bool ends_relro = false;

 private:
  ScriptValue symbol_value(const Expression& expression);
  ScriptValue arithmetic(const Expression& expression);
  ScriptValue call(const Expression& expression);
  ScriptValue query(const Expression& expression);
  ScriptValue here(uint64_t address) const {
    return {address, ScriptValue::Kind::in_section, section};
  }
  const Symbol* input_definition(const Symbol* symbol) const;

  Linker& linker_;
  Stage stage_ = Stage::before_layout;
  int region_depth_ = 0;
  std::unordered_map<const Symbol*, ScriptValue> values_;
  std::unordered_map<const Symbol*, ScriptValue> last_values_;
  std::unordered_set<const Symbol*> assigned_;  // in this pass
};

}  // namespace omos::linker
