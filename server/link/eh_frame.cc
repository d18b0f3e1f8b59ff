// Splits .eh_frame into records, keeps those of live code, and indexes them in .eh_frame_hdr.
#include <algorithm>

#include "server/link/passes.h"
#include "server/link/x86_64/relocations.h"

namespace omos::linker {
namespace {

// A record is its length, then 0 in a CIE or the distance back to the CIE in an FDE. An FDE goes
// on with the address of its code.
constexpr uint32_t cie_pointer_offset = 4;
constexpr uint32_t code_pointer_offset = 8;

void attach_fde(ObjectFile& file, Frame& fde) {
  if (fde.first_relocation == fde.end_relocation) return;
  const Elf64_Rela first = fde.section->relocations[fde.first_relocation];
  if (first.r_offset != fde.offset + code_pointer_offset) return;
  // By the file's own symbol: the name may have come to mean another file's code.
  const size_t index = ELF64_R_SYM(first.r_info);
  InputSection* code =
      file.section_at[file.section_index(index, file.elf_symbols.at(index, "symbol"))];
  if (code == nullptr || code->file != &file || !code->allocated) return;
  fde.code = code;
  fde.next = std::exchange(code->first_frame, file.frames.size());
}

void split_records(ObjectFile& file, InputSection& section) {
  if (section.size >> 31 != 0) fail(".eh_frame is too large");
  const Bytes bytes(section.data, section.size);
  const Table<Elf64_Rela>& relocations = section.relocations;
  std::unordered_map<uint32_t, uint32_t> cie_at;
  uint32_t relocation = 0;
  for (uint32_t offset = 0; offset < bytes.size();) {
    const uint64_t length = load<uint32_t>(bytes, offset);
    if (length == 0) {  // a terminator; `ld -r` may leave one in the middle
      offset += 4;
      continue;
    }
    const Bytes record = slice(bytes, offset, length + 4);
    while (relocation < relocations.size() && relocations[relocation].r_info == R_X86_64_NONE)
      ++relocation;
    Frame frame{&section, offset, static_cast<uint32_t>(record.size()), relocation};
    for (; relocation < relocations.size(); ++relocation) {
      const Elf64_Rela entry = relocations[relocation];
      if (entry.r_info == R_X86_64_NONE) continue;
      if (entry.r_offset >= offset + frame.size) break;
      if (entry.r_offset < offset + code_pointer_offset ||
          !x86_64::is_pointer_before(entry, offset + frame.size))
        fail("a relocation in .eh_frame is out of place");
    }
    frame.end_relocation = relocation;
    if (const auto back = load<uint32_t>(record, cie_pointer_offset); back == 0) {
      cie_at[offset] = file.frames.size();
    } else {
      const auto cie = cie_at.find(offset + cie_pointer_offset - back);
      if (cie == cie_at.end()) fail("an FDE in .eh_frame has no CIE");
      frame.cie = cie->second;
      attach_fde(file, frame);
    }
    file.frames.push_back(frame);
    offset += frame.size;
  }
}

// Equal for CIEs that can stand in for each other.
std::string identity_of(const Frame& cie) {
  std::string identity(text_of({cie.section->data + cie.offset, cie.size}));
  for (uint32_t at = cie.first_relocation; at < cie.end_relocation; ++at) {
    const Elf64_Rela entry = cie.section->relocations[at];
    Symbol scratch;
    const Symbol& target = cie.section->file->symbol(ELF64_R_SYM(entry.r_info), scratch);
    const void* home = &target;
    if (target.binding == STB_LOCAL) home = target.section;
    identity += fmt::format("{} {} {} {} {};", entry.r_offset - cie.offset,
                            ELF64_R_TYPE(entry.r_info), home, target.value, entry.r_addend);
  }
  return identity;
}

uint64_t code_address(const Frame& fde) {
  const Elf64_Rela entry = fde.section->relocations[fde.first_relocation];
  return fde.code->address_at(fde.section->file->elf_symbols[ELF64_R_SYM(entry.r_info)].st_value +
                              entry.r_addend);
}

void write_record(const Linker& linker, const Frame& frame, uint8_t* out) {
  const InputSection& section = *frame.section;
  const uint64_t address = section.output->address + frame.output_offset;
  std::memcpy(out, section.data + frame.offset, frame.size);
  uint32_t first = frame.first_relocation;
  if (frame.cie != no_index) {
    store<uint32_t>(out + cie_pointer_offset, frame.output_offset + cie_pointer_offset -
                                                  section.file->frames[frame.cie].output_offset);
    x86_64::write_pointer(section.relocations[first++], code_address(frame),
                          out + code_pointer_offset, address + code_pointer_offset);
  }
  x86_64::relocate(linker, {section, first, frame.end_relocation, frame.offset}, out, address);
}

// A table sorted by code address, which the unwinder searches by halves.
void write_header(const std::vector<const Frame*>& fdes, const OutputSection& frames,
                  const OutputSection& header, uint8_t* out) {
  constexpr uint8_t udata4 = 0x03;
  constexpr uint8_t pcrel_sdata4 = 0x1b;
  constexpr uint8_t datarel_sdata4 = 0x3b;
  out[0] = 1;
  out[1] = pcrel_sdata4;
  out[2] = udata4;
  out[3] = datarel_sdata4;
  store<int32_t>(out + 4, frames.address - (header.address + 4));
  store<uint32_t>(out + 8, fdes.size());
  struct Row {
    int32_t code;
    int32_t fde;
  };
  const std::span<Row> rows(reinterpret_cast<Row*>(out + 12), fdes.size());
  for (size_t at = 0; at < rows.size(); ++at)
    rows[at] = {static_cast<int32_t>(code_address(*fdes[at]) - header.address),
                static_cast<int32_t>(frames.address + fdes[at]->output_offset - header.address)};
  std::stable_sort(rows.begin(), rows.end(), [](Row a, Row b) { return a.code < b.code; });
}

}  // namespace

void read_frames(Linker& linker) {
  for (const auto& file : linker.objects)
    for (InputSection& section : file->sections)
      if (section.is_eh_frame && section.alive)
        reading(file->name, [&] { split_records(*file, section); });
}

void make_eh_frame(Linker& linker) {
  OutputSection* output = linker.made.eh_frame;
  if (output == nullptr) return;
  std::unordered_map<std::string, uint32_t> cie_offsets;
  std::vector<const Frame*> fdes;
  std::vector<const Frame*> batch;
  uint64_t size = 0;
  const auto end_batch = [&] {
    output->append(size - output->size, [&linker, frames = std::exchange(batch, {})](uint8_t* out) {
      for (const Frame* frame : frames)
        write_record(linker, *frame, out + (frame->output_offset - frames[0]->output_offset));
    });
  };
  const auto add = [&](Frame& frame, uint32_t first_relocation) {
    x86_64::scan(linker, {*frame.section, first_relocation, frame.end_relocation});
    frame.output_offset = size;
    size += frame.size;
    batch.push_back(&frame);
    if (size - output->size > Part::usual_size) end_batch();
  };
  for (const auto& file : linker.objects) {
    for (Frame& fde : file->frames) {
      if (fde.code == nullptr || !fde.code->alive || fde.code->size == 0 || !fde.section->alive)
        continue;
      if (Frame& cie = file->frames[fde.cie]; cie.output_offset == no_index) {
        const auto [known, fresh] = cie_offsets.emplace(identity_of(cie), size);
        cie.output_offset = known->second;
        if (fresh) add(cie, cie.first_relocation);
      }
      add(fde, fde.first_relocation + 1);
      fdes.push_back(&fde);
    }
  }
  end_batch();
  output->append(std::string(4, '\0'));
  if (!linker.request.eh_frame_header) return;
  OutputSection& header = linker.new_output(".eh_frame_hdr", SHT_PROGBITS, SHF_ALLOC, 4);
  linker.made.eh_frame_hdr = &header;
  const uint64_t header_size = 12 + 8 * fdes.size();
  header.append(header_size, [output, &header, all = std::move(fdes)](uint8_t* out) {
    write_header(all, *output, header, out);
  });
}

}  // namespace omos::linker
