// ld.so takes a library to own every address from its first byte to its last. Two things act on
// that: a flag in the link map (l_contiguous), and the sorted table behind _dl_find_object.
#include "server/capture/split_link_maps.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>

#include "server/image/refusal.h"

namespace omos {
namespace {

constexpr uint64_t link_map_size_limit = 2048;
// The vDSO has a row too, and the executable and ld.so may have one for each segment.
constexpr size_t extra_rows = 32;

// A row of the table, which has the fields of the public dl_find_object.
struct ObjectRow {
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t link_map = 0;
  uint64_t eh_frame = 0;
};

struct FoundObject {
  uint64_t flags = 0;
  ObjectRow row;
};

struct SplitLibrary {
  const ModuleFile* file = nullptr;
  Range code;
  Range relro;  // empty if it lies in the code
  Range data;
  Address link_map;
};

template <typename... Args>
[[noreturn]] void give_up(fmt::format_string<Args...> format, Args&&... args) {
  refuse(Reason::unexplained, format, std::forward<Args>(args)...);
}

class LinkMapEditor {
 public:
  explicit LinkMapEditor(LoaderRun& run) : run_(run), tracee_(run.tracee()) {
    if (owner_function_ == Address{}) give_up("ld.so has no _dl_find_dso_for_object");
    for (const LoadedModule& module : run.modules().all)
      if (module.is_split())
        libraries_.push_back(
            {module.file, module.span(), module.split_relro(), module.split_data()});
    std::ranges::sort(libraries_, {}, [](const SplitLibrary& module) { return module.code.start; });
    for (SplitLibrary& module : libraries_) module.link_map = link_map_of(module);
  }

  void clear_contiguous_flags() {
    const auto [offset, bit] = find_contiguous_flag(libraries_.front());
    for (const SplitLibrary& module : libraries_) {
      const uint8_t flags = tracee_.read_record<uint8_t>(module.link_map + offset) & ~bit;
      tracee_.write(module.link_map + offset, record_text(flags));
    }
  }

  // gdb takes a library's base to be l_ld less the address of .dynamic in the original file. So
  // l_ld leads to the copy that split_copy left in that place. ld.so reads only names through it,
  // and finds all else from its own pointers to the entries that it has relocated.
  void point_at_old_dynamic_sections() {
    for (const SplitLibrary& module : libraries_)
      tracee_.write(module.link_map + offsetof(link_map, l_ld),
                    record_text(module.code.start + module.file->old_dynamic.value));
  }

  // Gives each part a row of its own, as glibc does for an executable with gaps.
  void split_table_rows(Range room) {
    if (find_object_ == Address{}) return;  // before glibc 2.35
    const auto [pointer, count] = find_table();
    std::vector<ObjectRow> rows = rows_at(pointer, word(count));
    for (const SplitLibrary& module : libraries_) {
      ObjectRow& whole = *std::ranges::find(rows, module.link_map.value, &ObjectRow::link_map);
      whole.end = module.code.end.value;
      const uint64_t eh_frame = whole.eh_frame;
      for (const Range part : {module.relro, module.data})
        if (part.size() != 0)
          rows.push_back({part.start.value, part.end.value, module.link_map.value, eh_frame});
    }
    std::ranges::sort(rows, {}, &ObjectRow::start);
    if (rows.size() * sizeof(ObjectRow) > room.size())
      give_up("_dl_find_object's table is too long");
    tracee_.write(room.start, records_text(rows));
    tracee_.write(pointer, record_text(room.start.value));
    tracee_.write(count, record_text(uint64_t{rows.size()}));
  }

  void self_test() {
    const Address dladdr = function("libc.so.6", "dladdr");
    const Address answer = run_.initial_stack().spare_page();
    for (const SplitLibrary& module : libraries_) {
      const Address last_read_only =
          module.relro.size() != 0 ? module.relro.end - 1 : module.code.start;
      for (const Address address :
           {last_read_only, module.code.start, module.data.start, module.data.end - 1}) {
        bool is_right = owner_of(address) == module.link_map;
        if (find_object_ != Address{})
          is_right &=
              int_call(find_object_, address, answer) == 0 &&
              tracee_.read_record<FoundObject>(answer).row.link_map == module.link_map.value;
        if (dladdr != Address{} && address == module.data.start)
          is_right &= int_call(dladdr, address, answer) != 0 &&
                      word(answer + offsetof(Dl_info, dli_fbase)) == module.code.start.value;
        if (!is_right)
          give_up("ld.so takes {:#x} in {} for another file's", address.value, module.file->path);
      }
    }
  }

 private:
  struct FlagBit {
    uint64_t offset;
    uint8_t bit;
  };
  // The addresses of ld.so's two variables.
  struct ObjectTable {
    Address pointer;
    Address count;
  };

  uint64_t word(Address address) const { return tracee_.read_record<uint64_t>(address); }
  Address owner_of(Address address) { return run_.call(owner_function_, {address.value}); }
  int int_call(Address function, Address first, Address second) {
    return static_cast<int>(run_.call(function, {first.value, second.value}).value);
  }

  // Zero if there is none.
  Address function(std::string_view soname, std::string_view name) const {
    for (const LoadedModule& module : run_.modules().all)
      if (const ElfModule& elf = *module.file->elf; elf.soname() == soname)
        if (const auto symbol = elf.find_definition(name)) return module.base + symbol->value;
    return {};
  }

  // The executable's link map starts the list.
  Address link_map_of(const SplitLibrary& module) {
    if (link_maps_.empty())
      for (Address map = owner_of(run_.modules().executable().span().end - page_size);
           map != Address{}; map = {word(map + offsetof(link_map, l_next))})
        link_maps_[word(map + offsetof(link_map, l_addr))] = map;
    const auto found = link_maps_.find(module.code.start.value);
    if (found == link_maps_.end()) give_up("ld.so does not list {}", module.file->path);
    return found->second;
  }

  // The one bit without which ld.so disowns the gap, and keeps both parts. While the flag is set
  // the query stops at this link map, so no other bit that is cleared for a moment can derail it.
  FlagBit find_contiguous_flag(const SplitLibrary& module) {
    const uint64_t size = std::min(link_map_size_limit, run_.used_heap().end - module.link_map);
    for (uint64_t offset = sizeof(link_map); offset < size; ++offset) {
      const Address place = module.link_map + offset;
      const auto byte = tracee_.read_record<uint8_t>(place);
      if (byte == 0 || is_pointer({word({align_down(place.value, 8)})}, module)) continue;
      for (uint8_t bit = 1; bit != 0; bit <<= 1) {
        if ((byte & bit) == 0) continue;
        tracee_.write(place, record_text(static_cast<uint8_t>(byte & ~bit)));
        const bool is_flag = owner_of(module.code.end) != module.link_map &&
                             owner_of(module.code.start) == module.link_map &&
                             owner_of(module.data.end - 1) == module.link_map;
        tracee_.write(place, record_text(byte));
        if (is_flag) return {offset, bit};
      }
    }
    give_up("ld.so has no flag for a library with gaps");
  }

  bool is_pointer(Address value, const SplitLibrary& module) const {
    return run_.used_heap().contains(value) ||
           run_.modules().interpreter().span().contains(value) ||
           Range{module.code.start, module.data.end + 1}.contains(value);
  }

  std::vector<ObjectRow> rows_at(Address pointer, uint64_t count) const {
    std::vector<ObjectRow> rows(count);
    tracee_.read({word(pointer)},
                 {reinterpret_cast<uint8_t*>(rows.data()), count * sizeof(ObjectRow)});
    return rows;
  }

  bool is_table(Address pointer, uint64_t count) const {
    const Address start{word(pointer)};
    if (count < run_.modules().all.size() - 2 || count > run_.modules().all.size() + extra_rows ||
        !run_.used_heap().contains(start + count * sizeof(ObjectRow) - 1))
      return false;
    const std::vector<ObjectRow> rows = rows_at(pointer, count);
    return std::ranges::is_sorted(rows, {}, &ObjectRow::start) &&
           std::ranges::all_of(libraries_, [&](const SplitLibrary& module) {
             const auto row = std::ranges::find(rows, module.link_map.value, &ObjectRow::link_map);
             return row != rows.end() && row->start == module.code.start.value &&
                    row->end == module.data.end.value;
           });
  }

  // Among ld.so's variables: a pointer to rows that list the libraries, with their count beside it.
  ObjectTable find_table() const {
    const LoadedModule& interpreter = run_.modules().interpreter();
    for (const Elf64_Phdr& segment : loaded_segments(*interpreter.file->elf)) {
      if ((segment.p_flags & PF_W) == 0) continue;
      const Range pages = moved(pages_of(segment), interpreter.base);
      for (Address pointer = pages.start + 8; pointer < pages.end - 8; pointer = pointer + 8)
        if (run_.used_heap().contains({word(pointer)}))
          for (const Address count : {pointer - 8, pointer + 8})
            if (is_table(pointer, word(count))) return {pointer, count};
    }
    give_up("ld.so has no table for _dl_find_object");
  }

  LoaderRun& run_;
  Tracee& tracee_;
  Address owner_function_ =
      function(run_.modules().interpreter().file->elf->soname(), "_dl_find_dso_for_object");
  Address find_object_ = function("libc.so.6", "_dl_find_object");
  std::map<uint64_t, Address> link_maps_;  // by base
  std::vector<SplitLibrary> libraries_;
};

}  // namespace

uint64_t link_map_table_size(size_t module_count) {
  return (3 * module_count + extra_rows) * sizeof(ObjectRow);
}

void correct_link_maps(LoaderRun& run, Range room) {
  LinkMapEditor editor(run);
  editor.clear_contiguous_flags();
  editor.point_at_old_dynamic_sections();
  editor.split_table_rows(room);
  editor.self_test();
}

}  // namespace omos
