// Counts the calls of routines, and lays routines out by such a record.
#include "server/link/routines.h"

#include <algorithm>
#include <map>
#include "server/link/target.h"

namespace omos::linker {
namespace {

constexpr uint64_t counter_size = 16;

struct Routine {
  ObjectFile* file;
  uint32_t index;  // of its symbol
  InputSection* section;
  uint64_t offset;
  std::string name;  // a local one is followed by a tab and its object's name
};

std::vector<Routine> routines_of(ObjectFile& file) {
  std::vector<Routine> routines;
  for (uint32_t index = 1; index < file.elf_symbols.size(); ++index) {
    const Elf64_Sym symbol = file.elf_symbols[index];
    if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC) continue;
    InputSection* section = file.section_at[file.section_index(index, symbol)];
    if (section == nullptr || !section->alive || section->output == nullptr ||
        section->output->name != ".text")
      continue;
    std::string name(file.strings.at(symbol.st_name));
    // A cold part is entered in the middle of its function, with the flags and red zone in use.
    if (name.empty() || name.find(".cold") != std::string::npos) continue;
    if (index < file.first_global) name += '\t' + name_of(file.name);
    routines.push_back({&file, index, section, symbol.st_value, std::move(name)});
  }
  return routines;
}

InputSection& add_section(Linker& linker, std::string_view output, uint64_t size,
                          const char* data) {
  InputSection& section = linker.new_section(size, 16);
  section.data = reinterpret_cast<const uint8_t*>(data);
  section.output = linker.find_output(output);
  section.output->members.push_back(&section);
  return section;
}

using SectionOffset = std::pair<const InputSection*, uint64_t>;
using CountingStubs = std::map<SectionOffset, Symbol*>;

// A function whose address is taken without a relocation is left out, since it would get two.
std::vector<Routine> choose_routines(const Linker& linker) {
  std::vector<Routine> chosen;
  for (const auto& file : linker.objects) {
    if (file->input == nullptr || !file->input->monitored) continue;
    std::map<const InputSection*, std::vector<uint64_t>> excluded;
    for (Routine& routine : routines_of(*file)) {
      const InputSection* section = routine.section;
      const auto [entry, is_new] = excluded.try_emplace(section);
      std::vector<uint64_t>& offsets = entry->second;
      if (is_new && section->data != nullptr)
        offsets = target::self_addressed_offsets({section->data, section->size});
      if (std::find(offsets.begin(), offsets.end(), routine.offset) != offsets.end()) continue;
      offsets.push_back(routine.offset);  // its aliases share the stub
      chosen.push_back(std::move(routine));
    }
  }
  return chosen;
}

void redirect_local_uses(Linker& linker, InputSection& section, const CountingStubs& stubs) {
  ObjectFile& file = *section.file;
  std::string relocations;
  bool changed = false;
  for (size_t at = 0; at < section.relocations.size(); ++at) {
    Elf64_Rela entry = section.relocations[at];
    const uint32_t type = ELF64_R_TYPE(entry.r_info);
    Symbol scratch;
    const Symbol& symbol = file.symbol(ELF64_R_SYM(entry.r_info), scratch);
    const std::optional<int64_t> bias =
        target::addend_bias(type, (section.output->flags & SHF_EXECINSTR) != 0);
    const int64_t offset = symbol.type == STT_SECTION && bias ? entry.r_addend + *bias : 0;
    const auto stub = stubs.find({symbol.section, symbol.value + offset});
    if (stub != stubs.end() && (symbol.type == STT_FUNC || (symbol.type == STT_SECTION && bias))) {
      entry.r_info = ELF64_R_INFO(file.symbols.size(), type);
      entry.r_addend -= offset;
      file.symbols.push_back(stub->second);
      changed = true;
    }
    relocations += record_text(entry);
  }
  if (changed)
    section.relocations = RecordArray<Elf64_Rela>(bytes_of(linker.keep(std::move(relocations))));
}

void move_symbol(Symbol& symbol, InputSection* section, uint64_t value) {
  symbol.section = section;
  symbol.value = value;
}

}  // namespace

// To order routines, one must know which are called. This sends every use of a monitored function
// through a stub that counts its calls, and notes when the first one came.
std::function<void()> monitor_routines(Linker& linker) {
  // The recorder's object defines these two, in sections that make sure of .rodata and .bss.
  Symbol* names = linker.symbols.find("__omos_routine_names");
  Symbol* counters = linker.symbols.find("__omos_routine_counters");
  if (names == nullptr || counters == nullptr || !names->defined_here() ||
      !counters->defined_here())
    return [] {};
  std::vector<Routine> routines = choose_routines(linker);
  if (routines.empty()) return [] {};

  std::string all_names;
  for (const Routine& routine : routines) all_names += routine.name + '\0';
  const std::string_view table = linker.keep(all_names + '\0');
  move_symbol(*names, &add_section(linker, ".rodata", table.size(), table.data()), 0);
  // The first counter's place holds the clock.
  move_symbol(*counters,
              &add_section(linker, ".bss", (routines.size() + 1) * counter_size, nullptr), 0);
  std::string& code = linker.texts.emplace_back(routines.size() * target::counting_stub_size, '\0');
  InputSection& stub_section = add_section(linker, ".text", code.size(), code.data());

  CountingStubs stubs;
  for (const Routine& routine : routines) {
    Symbol& stub = linker.local_symbols.emplace_back();
    stub.file = routine.file;
    stub.index = routine.index;
    stub.rank = Rank::strong;
    stub.type = STT_FUNC;
    stub.binding = STB_LOCAL;
    move_symbol(stub, &stub_section, stubs.size() * target::counting_stub_size);
    stubs[{routine.section, routine.offset}] = &stub;
  }
  linker.symbols.for_each([&](Symbol& symbol) {
    const auto stub = stubs.find({symbol.section, symbol.value});
    if (stub != stubs.end() && symbol.type == STT_FUNC)
      move_symbol(symbol, &stub_section, stub->second->value);
  });
  for (const auto& file : linker.objects)
    for (InputSection& section : file->sections)
      if (file->input != nullptr && file->input->monitored && section.alive &&
          section.allocated() && !section.is_eh_frame)
        redirect_local_uses(linker, section, stubs);

  return [routines = std::move(routines), &code, &stub_section, counters] {
    for (size_t index = 0; index < routines.size(); ++index) {
      const uint64_t offset = index * target::counting_stub_size;
      target::write_counting_stub(code.data() + offset, stub_section.address() + offset,
                                  routines[index].section->address() + routines[index].offset,
                                  counters->address() + (index + 1) * counter_size,
                                  counters->address());
    }
  };
}

// A program touches fewer pages if the routines that it calls lie together. Given the record of a
// monitored run, this moves their sections, and those of the data that they name, to the front in
// the record's order.
void order_routines(Linker& linker) {
  std::unordered_map<const InputSection*, size_t> ranks;
  const auto rank_at_most = [&](const InputSection* section, size_t rank) {
    size_t& known = ranks.try_emplace(section, rank).first->second;
    known = std::min(known, rank);
  };
  const auto order_of = [](const ObjectFile* file) {
    return file != nullptr && file->input != nullptr ? file->input->routine_order.get() : nullptr;
  };
  for (const auto& file : linker.objects) {
    const RoutineOrder* order = order_of(file.get());
    if (order == nullptr) continue;
    for (const Routine& routine : routines_of(*file))
      if (const auto recorded = order->find(routine.name); recorded != order->end())
        rank_at_most(routine.section, recorded->second);
  }
  if (ranks.empty()) return;

  for (const auto& [code, rank] :
       std::vector<std::pair<const InputSection*, size_t>>(ranks.begin(), ranks.end())) {
    for (size_t at = 0; at < code->relocations.size(); ++at) {
      Symbol scratch;
      const InputSection* data =
          code->file->symbol(ELF64_R_SYM(code->relocations[at].r_info), scratch).section;
      if (data != nullptr && data->output != code->output && order_of(data->file) != nullptr)
        rank_at_most(data, rank);
    }
  }
  const auto rank_of = [&](const InputSection* section) {
    const auto found = ranks.find(section);
    return found == ranks.end() ? SIZE_MAX : found->second;
  };
  for (const std::string_view name : {".text", ".rodata", ".data.rel.ro", ".data", ".bss"}) {
    OutputSection* output = linker.find_output(name);
    if (output == nullptr) continue;
    std::vector<InputSection*>& members = output->members;
    const auto end =
        std::stable_partition(members.begin(), members.end(),
                              [&](const InputSection* member) { return ranks.contains(member); });
    std::stable_sort(members.begin(), end, [&](const InputSection* one, const InputSection* other) {
      return rank_of(one) < rank_of(other);
    });
  }
}

}  // namespace omos::linker
