// Splits .eh_frame into records, keeps those of live code, and indexes them in .eh_frame_hdr.
#include <algorithm>

#include "server/elf/eh_frame.h"
#include "server/link/passes.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

constexpr uint32_t cie_pointer_offset = FrameRecord::cie_pointer_offset;
constexpr uint32_t code_pointer_offset = FrameRecord::code_pointer_offset;
constexpr uint64_t no_relocation = 0;  // as r_info, on every machine

void attach_fde(ObjectFile& file, InputFrame& fde) {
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
  const RecordArray<Elf64_Rela>& relocations = section.relocations;
  std::unordered_map<uint64_t, uint32_t> cie_at;
  uint32_t relocation = 0;
  for_each_frame_record({section.data, section.size}, 0, [&](const FrameRecord& record) {
    const uint32_t offset = record.address();
    const uint32_t size = record.bytes().size();
    while (relocation < relocations.size() && relocations[relocation].r_info == no_relocation)
      ++relocation;
    InputFrame frame{&section, offset, size, relocation};
    for (; relocation < relocations.size(); ++relocation) {
      const Elf64_Rela entry = relocations[relocation];
      if (entry.r_info == no_relocation) continue;
      if (entry.r_offset >= offset + frame.size) break;
      if (entry.r_offset < offset + code_pointer_offset ||
          !target::is_pointer_before(entry, offset + frame.size))
        fail("a relocation in .eh_frame is out of place");
    }
    frame.end_relocation = relocation;
    if (const auto cie_offset = record.cie_address(); !cie_offset) {
      cie_at[offset] = file.frames.size();
    } else {
      const auto cie = cie_at.find(*cie_offset);
      if (cie == cie_at.end()) fail("an FDE in .eh_frame has no CIE");
      frame.cie = cie->second;
      attach_fde(file, frame);
    }
    file.frames.push_back(frame);
  });
}

// Equal for CIEs that can stand in for each other.
std::string identity_of(const InputFrame& cie) {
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

uint64_t code_address(const InputFrame& fde) {
  const Elf64_Rela entry = fde.section->relocations[fde.first_relocation];
  return fde.code->address_at(fde.section->file->elf_symbols[ELF64_R_SYM(entry.r_info)].st_value +
                              entry.r_addend);
}

void write_record(const Linker& linker, const InputFrame& frame, uint8_t* out) {
  const InputSection& section = *frame.section;
  const uint64_t address = section.output->address + frame.output_offset;
  std::memcpy(out, section.data + frame.offset, frame.size);
  uint32_t first = frame.first_relocation;
  if (frame.cie != no_index) {
    store_unaligned<uint32_t>(
        out + cie_pointer_offset,
        frame.output_offset + cie_pointer_offset - section.file->frames[frame.cie].output_offset);
    target::write_pointer(section.relocations[first++], code_address(frame),
                          out + code_pointer_offset, address + code_pointer_offset);
  }
  target::relocate(linker, {section, first, frame.end_relocation, frame.offset}, out, address);
}

}  // namespace

// An object's .eh_frame refers to all its functions, so as one section it would keep them all
// alive. This splits it into records, and attaches each to the code that it describes, to be kept
// or dropped with that.
void read_frames(Linker& linker) {
  for (const auto& file : linker.objects)
    for (InputSection& section : file->sections)
      if (section.is_eh_frame && section.alive)
        reading(file->name, [&] { split_records(*file, section); });
}

// To throw an exception, the unwinder must find the record for each return address. This joins the
// records of live code into one .eh_frame, with each distinct CIE once, and adds .eh_frame_hdr, a
// sorted index of them.
void make_eh_frame(Linker& linker) {
  OutputSection* output = linker.made.eh_frame;
  if (output == nullptr) return;
  std::unordered_map<std::string, uint32_t> cie_offsets;
  std::vector<const InputFrame*> fdes;
  std::vector<const InputFrame*> batch;
  uint64_t size = 0;
  const auto end_batch = [&] {
    output->append(size - output->size, [&linker, frames = std::exchange(batch, {})](uint8_t* out) {
      for (const InputFrame* frame : frames)
        write_record(linker, *frame, out + (frame->output_offset - frames[0]->output_offset));
    });
  };
  const auto add = [&](InputFrame& frame, uint32_t first_relocation) {
    target::scan(linker, {*frame.section, first_relocation, frame.end_relocation});
    frame.output_offset = size;
    size += frame.size;
    batch.push_back(&frame);
    if (size - output->size > OutputPart::usual_size) end_batch();
  };
  for (const auto& file : linker.objects) {
    for (InputFrame& fde : file->frames) {
      if (fde.code == nullptr || !fde.code->alive || fde.code->size == 0 || !fde.section->alive)
        continue;
      if (InputFrame& cie = file->frames[fde.cie]; cie.output_offset == no_index) {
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
  const uint64_t header_size = frame_index_size(fdes.size());
  header.append(header_size, [output, &header, all = std::move(fdes)](uint8_t* out) {
    std::vector<FrameIndexRow> rows;
    rows.reserve(all.size());
    for (const InputFrame* fde : all)
      rows.push_back({code_address(*fde), output->address + fde->output_offset});
    write_frame_index(out, header.address, output->address, rows);
  });
}

}  // namespace omos::linker
