// Passes the inputs' relocations on: in a relocatable output, and under --emit-relocs.
#include "server/link/passes.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

Elf64_Rela translate(const Linker& linker, const InputSection& section, const Elf64_Rela& input) {
  Elf64_Rela output{section.address() + input.r_offset};
  Symbol scratch;
  const Symbol& symbol = section.file->symbol(ELF64_R_SYM(input.r_info), scratch);
  if (symbol.dead()) return output;  // of type 0, which does nothing
  output.r_info =
      ELF64_R_INFO(uint64_t{symbol_table_index(linker, symbol)}, ELF64_R_TYPE(input.r_info));
  output.r_addend = input.r_addend;
  if (symbol.type == STT_SECTION && symbol.section != nullptr)
    output.r_addend =
        target_address(linker, symbol, input.r_addend) - symbol.section->output->address;
  return output;
}

void add_table(Linker& linker, OutputSection& output) {
  size_t count = 0;
  for (const InputSection* member : output.members) count += member->relocations.size();
  if (count == 0) return;
  OutputSection& table =
      linker.new_output(linker.keep(fmt::format(".rela{}", output.name)), SHT_RELA,
                        SHF_INFO_LINK | (output.flags & SHF_GROUP), 8, sizeof(Elf64_Rela));
  table.info_section = &output;
  output.kept_relocations = &table;
  table.append(count * sizeof(Elf64_Rela), [&linker, &output](uint8_t* out) {
    for (const InputSection* member : output.members) {
      for (size_t at = 0; at < member->relocations.size(); ++at) {
        store_unaligned(out, translate(linker, *member, member->relocations[at]));
        out += sizeof(Elf64_Rela);
      }
    }
  });
}

}  // namespace

uint32_t symbol_table_index(const Linker& linker, const Symbol& symbol) {
  const bool is_section = symbol.type == STT_SECTION && symbol.section != nullptr && !symbol.dead();
  return is_section ? symbol.section->output->symbol_index : linker.slots_of(symbol).static_index;
}

// A later link, or a tool that moves code, needs the inputs' relocations. Under -r and
// --emit-relocs this copies them to the output, in terms of its own sections and symbols.
void keep_relocations(Linker& linker) {
  if (!linker.keeps_relocations()) return;
  for (OutputSection* output : std::vector(linker.outputs)) add_table(linker, *output);
}

}  // namespace omos::linker
