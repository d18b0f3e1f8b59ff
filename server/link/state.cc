// Storage and error gathering for a link.
#include "server/link/state.h"

#include <bit>

#include "base/text.h"

namespace omos::linker {

namespace {

const LinkScript& script_of(const LinkRequest& request) {
  static const LinkScript none;
  return request.script != nullptr ? *request.script : none;
}

}  // namespace

Linker::Linker(const LinkRequest& wishes) : request(wishes), script(script_of(wishes)) {}

Bytes Linker::map(const std::string& path) {
  if (const auto known = mappings.find(path); known != mappings.end() && known->second.logged)
    return known->second.bytes;
  if (request.log != nullptr) request.log->note(InputKind::content, path);
  result.files.push_back(path);
  const Bytes bytes = map_ahead(path);
  mappings.at(path).logged = true;
  return bytes;
}

Bytes Linker::map_ahead(const std::string& path) {
  const std::lock_guard lock(mappings_lock);
  if (const auto known = mappings.find(path); known != mappings.end()) return known->second.bytes;
  MappedFile file(path);
  const Bytes bytes = file.bytes();
  if (!request.copies_input || !request.copies_input(path, bytes.size()))
    return mappings.emplace(path, Mapping{bytes, std::move(file)}).first->second.bytes;
  return mappings.emplace(path, Mapping{arena.copy_of(bytes)}).first->second.bytes;
}

std::span<Symbol* const> Linker::symbol_batch(size_t number) const {
  const std::span<Symbol* const> rest = symbols.all().subspan(number * symbols_per_batch);
  return rest.first(std::min(rest.size(), symbols_per_batch));
}

Symbol& Linker::symbol_named(std::string_view name) {
  Symbol* known = symbols.find(name);
  return known != nullptr ? *known : symbols.intern(keep(std::string(name)));
}

Symbol& Linker::local_record(ObjectFile& file, size_t index) {
  Symbol scratch;
  if (&file.symbol(index, scratch) == &scratch)
    file.symbols[index] = &local_symbols.emplace_back(scratch);
  return *file.symbols[index];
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
  section.flags = SHF_ALLOC;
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

InputSection& Linker::place_for(OutputSection& guest, OutputSection& host) {
  InputSection& place = new_section(guest.size, guest.alignment);
  place.is_guest = true;
  place.output = &host;
  host.guests[&place] = &guest;
  return place;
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
