// Patches a copy of the file, appends the writable segments to it, and describes that in the
// headers.
#include "server/passes/split/split_copy.h"

#include <algorithm>
#include <cstddef>
#include <map>

#include "server/elf/encoders.h"
#include "server/elf/module_copy.h"

namespace omos {
namespace {

class DataMover {
 public:
  DataMover(const ElfModule& elf, Range data, uint64_t distance)
      : elf_(elf), data_(data), distance_(distance), copy_(elf), segments_(copy_.segments()) {}

  void patch(const Reference& reference) {
    const Bytes field = elf_.bytes_at(reference.address, reference.size);
    const uint64_t change = reference.sign * distance_;
    if (reference.size == 8)
      return put(reference.address, record_text(load<uint64_t>(field) + change));
    const auto value = static_cast<int64_t>(load<int32_t>(field) + change);
    if (value != static_cast<int32_t>(value))
      fail("the reference at {:#x} cannot reach data that moves by {:#x}", reference.address,
           distance_);
    put(reference.address, record_text(static_cast<int32_t>(value)));
  }

  // A bitmap that covered both parts becomes two, so the table can outgrow its place.
  void repack_relocations() {
    std::vector<uint64_t> places = elf_.packed_relocations();
    if (places.empty()) return;
    const auto data = std::ranges::stable_partition(
        places, [&](uint64_t place) { return !data_.contains({place}); });
    for (uint64_t& place : data) place += distance_;
    std::string table(records_text(encode_packed_relocations({places.begin(), data.begin()})));
    table += records_text(encode_packed_relocations({data.begin(), data.end()}));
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

  // RELRO goes to the file's end too, which leaves room behind the last read-only segment.
  void move_writable_segments() {
    for (size_t index = 0; index < segments_.size(); ++index) {
      const Elf64_Phdr whole = segments_[index];
      if (whole.p_type != PT_LOAD || (whole.p_flags & PF_W) == 0) continue;
      const uint64_t staying = std::min(data_.start.value - whole.p_vaddr, whole.p_memsz);
      if (staying == 0 || staying == whole.p_memsz) {
        append(index, staying == 0 ? distance_ : 0);
        continue;
      }
      segments_[index].p_filesz = segments_[index].p_memsz = staying;
      append(index, 0);
      segments_.insert(segments_.begin() + ++index,
                       {PT_LOAD, whole.p_flags, whole.p_offset + staying, data_.start.value, 0,
                        whole.p_filesz - staying, data_.size(), page_size});
      append(index, distance_);
    }
  }

  std::string finish() {
    if (segments_.size() > elf_.segments().size()) {
      const uint64_t room = take_room(segments_.size() * sizeof(Elf64_Phdr));
      copy_.move_program_headers(room, room);
    }
    for (const auto& [offset, table] : added_tables_) copy_.put(offset, table);
    return std::move(copy_).finish();
  }

 private:
  void put(uint64_t address, std::string_view bytes) {
    copy_.put(elf_.file_offset(address), bytes);
  }

  void set_dynamic_value(int64_t tag, uint64_t value) {
    put(*elf_.dynamic_entry_address(tag), record_text(Elf64_Dyn{tag, {value}}));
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
      section.sh_addr += distance;
      return true;
    });
  }

  uint64_t end_of_writable_bytes() const {
    const Elf64_Phdr& last = *elf_.segment_at(data_.start.value);
    return last.p_offset + last.p_filesz;
  }

  // Lengthens a read-only segment into the padding behind it. The result is both an address and a
  // file offset, as programs assume who find their program headers from the ELF header.
  uint64_t take_room(uint64_t size) {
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
    fail("it has no {} spare bytes for the tables that describe its parts", size);
  }

  const ElfModule& elf_;
  Range data_;
  uint64_t distance_;
  ModuleCopy copy_;
  std::vector<Elf64_Phdr>& segments_;  // of the copy
  // By offset. They are written last, since they may lie where the data was.
  std::map<uint64_t, std::string> added_tables_;
};

}  // namespace

std::string split_copy(const ElfModule& elf, const SplitAnalysis& analysis, uint64_t distance) {
  if (!analysis.refusal.empty() || distance % analysis.cut.alignment != 0)
    fail("{}: its data cannot move by {:#x}", elf.path(), distance);
  DataMover mover(elf, analysis.cut.data, distance);
  for (const Reference& reference : analysis.references) mover.patch(reference);
  mover.repack_relocations();
  mover.move_writable_segments();
  return mover.finish();
}

}  // namespace omos
