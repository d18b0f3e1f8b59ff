// Cuts a module's code into runs of pages that its file has, and runs that it lacks.
#include "server/passes/dlopen/undo_table.h"

#include <algorithm>
#include <unordered_map>

#include "server/capture/module_file.h"
#include "server/passes/dlopen/table_writer.h"

namespace omos {
namespace {

using launch::UndoRun;

uint64_t as_number(Bytes instruction) {
  uint64_t number = 0;
  std::memcpy(&number, instruction.data(), instruction.size());
  return number;
}

void add_number(std::string& bytes, uint64_t number) {
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  bytes += static_cast<char>(number);
}

class UndoWriter {
 public:
  UndoWriter(const Image& image, const ImageModule& module, const Input& original)
      : image_(image), module_(module), original_(original) {
    // ld.so gets hooks after this.
    if (!module.is_interpreter && module.split_data.size() == 0 && !original.traits.hides_writes)
      file_ = module.original_elf();
  }

  std::string write() && {
    for (const Elf64_Phdr& segment : loaded_segments(*module_.elf))
      if ((segment.p_flags & PF_X) != 0) add_runs(segment);
    const launch::UndoTable table{original_.stamp.size, original_.stamp.modified_ns,
                                  writer_.add_string(file_ ? module_.real_path : ""),
                                  writer_.add(runs_), writer_.add(differences_)};
    return std::move(writer_).finish(table);
  }

 private:
  std::span<const Range> calls_in(Range range) const {
    const std::vector<Range>& calls = module_.direct_calls;
    return {std::ranges::upper_bound(calls, range.start, {}, &Range::end),
            std::ranges::lower_bound(calls, range.end, {}, &Range::start)};
  }

  Bytes former_bytes(Range call) const {
    return module_.elf->bytes_at(call.start - module_.base, call.size());
  }

  // Whether the file has what the segment will have on this page.
  bool is_in_file(const Elf64_Phdr& segment, Address page) const {
    const Address start = module_.base + segment.p_vaddr;
    const Range part{std::max(page, start), std::min(page + page_size, start + segment.p_filesz)};
    const uint64_t offset = segment.p_offset + (part.start - start);
    if (!file_ || segment.p_filesz != segment.p_memsz ||
        !lies_in(file_->bytes(), offset, part.size()))
      return false;
    const Bytes file = file_->bytes().subspan(offset, part.size());
    const auto agree = [&](Address from, Bytes ours) {
      return text_of(ours) == text_of(file.subspan(from - part.start, ours.size()));
    };
    Address next = part.start;
    for (const Range call : calls_in(part)) {
      const Range inside{std::max(call.start, part.start), std::min(call.end, part.end)};
      if (!agree(next, image_.bytes(next, inside.start - next)) ||
          !agree(inside.start, former_bytes(inside)))
        return false;
      next = inside.end;
    }
    return agree(next, image_.bytes(next, part.end - next));
  }

  void add_runs(const Elf64_Phdr& segment) {
    const Range pages = moved(pages_of(segment), module_.base);
    const auto page_at = [&](size_t index) { return pages.start + index * page_size; };
    std::vector<bool> in_file(pages.size() / page_size);
    for (size_t index = 0; index < in_file.size(); ++index)
      in_file[index] = is_in_file(segment, page_at(index));
    // An instruction across two runs could be met half swapped.
    const auto join_if_crossed = [&](size_t index) {
      const std::span<const Range> crossing = calls_in({page_at(index), page_at(index)});
      if (in_file[index - 1] != in_file[index] && !crossing.empty())
        in_file[index - 1] = in_file[index] = false;
    };
    for (size_t index = 1; index < in_file.size(); ++index) join_if_crossed(index);
    for (size_t index = in_file.size(); index-- > 1;) join_if_crossed(index);

    for (size_t first = 0, end = 0; first < in_file.size(); first = end) {
      while (end < in_file.size() && in_file[end] == in_file[first]) ++end;
      const std::span<const Range> calls = calls_in({page_at(first), page_at(end)});
      if (calls.empty()) continue;
      const Range run{{align_down(calls.front().start.value, page_size)},
                      {align_up(calls.back().end.value, page_size)}};
      const uint64_t offset = align_down(segment.p_offset, page_size) + (run.start - pages.start);
      runs_.push_back({run.start - module_.base, run.size(),
                       in_file[first] ? offset : UndoRun::not_in_file, encode(run.start, calls)});
    }
  }

  launch::Slice<uint8_t> encode(Address last, std::span<const Range> calls) {
    std::string bytes;
    for (const Range call : calls) {
      if (call.size() < 5 || call.size() > 8)
        fail("{}: a direct call of {} bytes could not be undone", module_.path, call.size());
      const uint64_t direct = as_number(image_.bytes(call.start, call.size()));
      const uint64_t difference =
          (as_number(former_bytes(call)) - direct) & ~uint64_t{0} >> 8 * (8 - call.size());
      const auto [known, is_new] = indices_.try_emplace(difference, differences_.size());
      if (is_new) differences_.push_back(difference);
      add_number(bytes, 4 * (call.start - std::exchange(last, call.start)) + call.size() - 5);
      add_number(bytes, known->second);
      bytes += static_cast<char>(launch::checksum(direct));
    }
    return writer_.add_bytes<uint8_t>(bytes, bytes.size());
  }

  const Image& image_;
  const ImageModule& module_;
  const Input& original_;
  std::shared_ptr<const ElfModule> file_;  // null if it must not be mapped
  SliceWriter<launch::UndoTable> writer_;
  std::vector<UndoRun> runs_;
  std::vector<uint64_t> differences_;
  std::unordered_map<uint64_t, size_t> indices_;
};

}  // namespace

uint64_t id_of(const FileStamp& stamp) {
  return launch::file_id(stamp.device, stamp.inode, stamp.size, stamp.modified_ns,
                         stamp.changed_ns);
}

std::string undo_table(const Image& image, const ImageModule& module, const Input& original) {
  return UndoWriter(image, module, original).write();
}

}  // namespace omos
