// Patches a copy of the file, appends the writable segments to it, and describes that in the
// headers.
#include "server/passes/split/split_copy.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <utility>

#include "server/elf/encoders.h"
#include "server/elf/module_copy.h"

namespace omos {
namespace {

bool is_writable_load(const Elf64_Phdr& segment) {
  return segment.p_type == PT_LOAD && (segment.p_flags & PF_W) != 0;
}

class PartMover {
 public:
  PartMover(const ElfModule& elf, const Cut& cut, Distances distances)
      : elf_(elf), cut_(cut), distances_(distances), copy_(elf), segments_(copy_.segments()) {
    // Nothing that is appended may lie where the tables will.
    if (moves_relro() && copy_.size() < cut_.relro.end.value + page_size)
      copy_.append(std::string(cut_.relro.end.value + page_size - copy_.size(), '\0'));
  }

  void patch(const Reference& reference) {
    const Bytes field = elf_.bytes_at(reference.address, reference.size);
    const uint64_t change = distances_.of(reference.to) - distances_.of(reference.from);
    if (reference.size == 8)
      return put(reference.address, record_text(load<uint64_t>(field) + change));
    const auto value = static_cast<int64_t>(load<int32_t>(field) + change);
    if (value != static_cast<int32_t>(value))
      fail("the reference at {:#x} cannot reach data that moves by {:#x}", reference.address,
           change);
    put(reference.address, record_text(static_cast<int32_t>(value)));
  }

  // A bitmap that covered two parts becomes two, so the table can outgrow its place.
  void repack_relocations() {
    std::vector<uint64_t> places = elf_.packed_relocations();
    if (places.empty()) return;
    for (uint64_t& place : places) place += distances_.of(cut_.part_of(place));
    std::ranges::sort(places);
    const std::string table(records_text(encode_packed_relocations(places)));
    uint64_t address = *elf_.dynamic_value(DT_RELR);
    if (table.size() <= *elf_.dynamic_value(DT_RELRSZ)) {
      put(address, table);
    } else {
      address = take_room(table.size());
      added_tables_[address] = table;
    }
    set_dynamic_value(DT_RELR, address);
    set_dynamic_value(DT_RELRSZ, table.size());
  }

  // RELRO goes to the file's end even if it stays, which leaves room behind the last read-only
  // segment. The highest segment is first, so that none lands where another has yet to leave.
  void move_writable_segments() {
    cut_segments();
    for (size_t index = segments_.size(); index-- > 0;)
      if (is_writable_load(segments_[index]))
        append(index, distances_.of(cut_.part_of(segments_[index].p_vaddr)));
    if (moves_relro()) describe_moved_relro();
  }

  std::string finish() {
    const size_t count = segments_.size() + (moves_relro() ? 1 : 0);
    const uint64_t headers =
        count > elf_.segments().size() ? take_room(count * sizeof(Elf64_Phdr)) : 0;
    const uint64_t sections = moves_relro() ? add_table_segment() : elf_.header().e_shoff;
    if (headers != 0) copy_.move_program_headers(headers, headers);
    for (const auto& [offset, table] : added_tables_) copy_.put(offset, table);
    std::string file = std::move(copy_).finish();
    return file.replace(offsetof(Elf64_Ehdr, e_shoff), sizeof sections, record_text(sections));
  }

 private:
  bool moves_relro() const { return distances_.relro != 0; }

  // Adds a segment for the tables in RELRO's old place. They take the file's bytes at the same
  // offsets, so what lay there goes to its end. Returns the new offset of the section headers.
  uint64_t add_table_segment() {
    const auto duplicate = [&](uint64_t offset, uint64_t size) {
      return copy_.append(std::string(text_of(copy_.bytes_at(offset, size))));
    };
    added_tables_[dynamic_.p_vaddr] = text_of(copy_.bytes_at(dynamic_.p_offset, dynamic_.p_filesz));
    const uint64_t start = tables_.start.value;
    segments_.insert(
        std::ranges::find_if(segments_, is_writable_load),
        {PT_LOAD, PF_R, start, start, start, tables_.size(), tables_.size(), page_size});
    copy_.edit_sections([&](Elf64_Shdr& section) {
      if ((section.sh_flags & SHF_ALLOC) != 0 || section.sh_type == SHT_NOBITS ||
          !tables_.overlaps({{section.sh_offset}, {section.sh_offset + section.sh_size}}))
        return false;
      section.sh_offset = duplicate(section.sh_offset, section.sh_size);
      return true;
    });
    return duplicate(elf_.header().e_shoff, elf_.sections().size() * sizeof(Elf64_Shdr));
  }

  void put(uint64_t address, std::string_view bytes) {
    copy_.put(elf_.file_offset(address), bytes);
  }

  void set_dynamic_value(int64_t tag, uint64_t value) {
    put(*elf_.dynamic_entry_address(tag), record_text(Elf64_Dyn{tag, {value}}));
  }

  // Gives the data a segment of its own, and takes the padding off RELRO that moves.
  void cut_segments() {
    for (size_t index = 0; index < segments_.size(); ++index) {
      if (segments_[index].p_type != PT_LOAD) continue;
      segments_[index].p_align = page_size;  // no section needs more
      const Elf64_Phdr whole = segments_[index];
      if (cut_.part_of(whole.p_vaddr) != Part::relro) continue;
      const Address end = moves_relro() ? cut_.relro.end : cut_.data.start;
      const uint64_t size = std::max(end.value, whole.p_vaddr) - whole.p_vaddr;
      segments_[index].p_filesz = std::min(whole.p_filesz, size);
      segments_[index].p_memsz = std::min(whole.p_memsz, size);
      if (const uint64_t in_front = cut_.data.start.value - whole.p_vaddr; in_front < whole.p_memsz)
        segments_.insert(segments_.begin() + index + 1,
                         {PT_LOAD, whole.p_flags, whole.p_offset + in_front, cut_.data.start.value,
                          0, whole.p_filesz - in_front, cut_.data.size(), page_size});
    }
    std::erase_if(segments_, [](const Elf64_Phdr& segment) {
      return is_writable_load(segment) && segment.p_memsz == 0;
    });
  }

  // ld.so protects no page that RELRO ends within, so the header reaches to that page's end.
  void describe_moved_relro() {
    const Elf64_Phdr first = *std::ranges::find_if(segments_, is_writable_load);
    const uint64_t end = align_up(cut_.relro.end.value + distances_.relro, page_size);
    *std::ranges::find(segments_, PT_GNU_RELRO, &Elf64_Phdr::p_type) = {
        PT_GNU_RELRO,  PF_R,           first.p_offset,      first.p_vaddr,
        first.p_vaddr, first.p_filesz, end - first.p_vaddr, 1};
  }

  // Copies a PT_LOAD to the file's end, at an offset that agrees with its new address. The headers
  // of what lies in it follow.
  void append(size_t index, uint64_t distance) {
    const Elf64_Phdr old = segments_[index];
    const std::string contents(
        old.p_filesz == 0 ? "" : text_of(copy_.bytes_at(old.p_offset, old.p_filesz)));
    const uint64_t offset =
        copy_.append_on_new_page(contents, (old.p_vaddr + distance) % page_size);
    for (Elf64_Phdr& segment : segments_) {
      if (segment.p_vaddr - old.p_vaddr >= old.p_memsz) continue;
      segment.p_offset = offset + (segment.p_vaddr - old.p_vaddr);
      segment.p_paddr = segment.p_vaddr += distance;
    }
    copy_.edit_sections([&](Elf64_Shdr& section) {
      if ((section.sh_flags & SHF_ALLOC) == 0 || section.sh_addr - old.p_vaddr >= old.p_memsz)
        return false;
      section.sh_offset = std::min(offset + (section.sh_addr - old.p_vaddr), copy_.size());
      if (section.sh_type != SHT_NOBITS)  // the end of RELRO may cut the GOT in two
        section.sh_size = std::min(section.sh_size, copy_.size() - section.sh_offset);
      section.sh_addr += distance;
      return true;
    });
  }

  uint64_t end_of_writable_bytes() const {
    const Elf64_Phdr& last = *elf_.segment_at(cut_.data.start.value);
    return last.p_offset + last.p_filesz;
  }

  // The result is both an address and a file offset, as programs assume who find their program
  // headers from the ELF header.
  uint64_t take_room(uint64_t size) {
    const std::optional<uint64_t> room =
        moves_relro() ? take_old_place_of_relro(size) : take_padding(size);
    if (!room) fail("it has no {} spare bytes for the tables that describe its parts", size);
    return *room;
  }

  // On either side of the tables that are there already.
  std::optional<uint64_t> take_old_place_of_relro(uint64_t size) {
    if (tables_.start.value >= align_down(cut_.relro.start.value, page_size) + size) {
      tables_.start = tables_.start - size;
      return tables_.start.value;
    }
    if (tables_.end.value + size > align_up(cut_.relro.end.value, page_size)) return std::nullopt;
    return std::exchange(tables_.end, tables_.end + size).value;
  }

  // Lengthens a read-only segment into the padding behind it.
  std::optional<uint64_t> take_padding(uint64_t size) {
    for (size_t index = 0; index + 1 < segments_.size(); ++index) {
      Elf64_Phdr& segment = segments_[index];
      const Elf64_Phdr& next = segments_[index + 1];
      if (segment.p_type != PT_LOAD || next.p_type != PT_LOAD || (segment.p_flags & PF_W) != 0 ||
          segment.p_offset != segment.p_vaddr || segment.p_filesz != segment.p_memsz)
        continue;
      const uint64_t start = align_up(segment.p_vaddr + segment.p_memsz, 8);
      const uint64_t file_limit =
          (next.p_flags & PF_W) != 0 ? end_of_writable_bytes() : next.p_offset;
      if (start + size > std::min(file_limit, align_down(next.p_vaddr, page_size))) continue;
      segment.p_filesz = segment.p_memsz = start + size - segment.p_vaddr;
      return start;
    }
    return std::nullopt;
  }

  const ElfModule& elf_;
  const Cut& cut_;
  Distances distances_;
  const Elf64_Phdr dynamic_ = *elf_.segment(PT_DYNAMIC);
  // What is used of RELRO's old place.
  Range tables_{{dynamic_.p_vaddr}, {dynamic_.p_vaddr + dynamic_.p_filesz}};
  ModuleCopy copy_;
  std::vector<Elf64_Phdr>& segments_;  // of the copy
  // By offset. They are written last, since they may lie where the data was.
  std::map<uint64_t, std::string> added_tables_;
};

}  // namespace

std::string split_copy(const ElfModule& elf, const SplitAnalysis& analysis, Distances distances) {
  const Cut& cut = analysis.cut;
  if (!analysis.refusal.empty() || distances.relro % cut.relro_alignment != 0 ||
      distances.data % cut.data_alignment != 0)
    fail("{}: its parts cannot move by {:#x} and {:#x}", elf.path(), distances.relro,
         distances.data);
  PartMover mover(elf, cut, distances);
  for (const Reference& reference : analysis.references) mover.patch(reference);
  mover.repack_relocations();
  mover.move_writable_segments();
  return mover.finish();
}

}  // namespace omos
