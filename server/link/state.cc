// Storage and error gathering for a link.
#include "server/link/state.h"

#include <bit>

#include "base/text.h"

namespace omos::linker {

Bytes Linker::map(const std::string& path) {
  if (const auto known = mappings.find(path); known != mappings.end()) return known->second.bytes();
  if (request.log != nullptr) request.log->note(InputKind::content, path);
  result.files.push_back(path);
  return mappings.emplace(path, path).first->second.bytes();
}

Symbol& Linker::symbol_named(std::string_view name) {
  Symbol* known = symbols.find(name);
  return known != nullptr ? *known : symbols.intern(keep(std::string(name)));
}

Slots& Linker::slots_for(Symbol& symbol) {
  if (symbol.slots == 0) {
    symbol.slots = slots.size();
    slots.emplace_back();
  }
  return slots[symbol.slots];
}

InputSection& Linker::new_section(uint64_t size, uint64_t alignment) {
  InputSection& section = made_sections.emplace_back();
  section.size = size;
  section.alignment_log = std::countr_zero(alignment);
  section.allocated = true;
  return section;
}

OutputSection& Linker::new_output(std::string_view name, uint32_t type, uint64_t flags,
                                  uint64_t alignment, uint64_t entry_size) {
  OutputSection& section =
      output_storage.emplace_back(OutputSection{name, type, flags, alignment, entry_size});
  outputs.push_back(&section);
  output_named[name] = &section;
  return section;
}

OutputSection* Linker::find_output(std::string_view name) const {
  const auto found = output_named.find(name);
  return found != output_named.end() ? found->second : nullptr;
}

void Linker::report(std::string message) {
  if (wants_more_errors()) errors.push_back(std::move(message));
}

void Linker::complain(Severity severity, std::string message) {
  if (severity == Severity::error)
    report(std::move(message));
  else if (severity == Severity::warning)
    result.warnings.push_back(std::move(message));
}

void Linker::stop_on_errors() const {
  if (!errors.empty())
    fail("{}{}", join(errors, "\n"), wants_more_errors() ? "" : "\n(there may be more errors)");
}

}  // namespace omos::linker
