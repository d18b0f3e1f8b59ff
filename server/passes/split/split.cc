// The split pass. Each library needs three mappings, for its code, its RELRO and its data, and most
// are too small for a huge page, so a program with a hundred libraries spends its launch on
// mappings and page faults. This pass moves a library's parts away from each other, by rewriting
// the references between them in a copy of its file. All the code can then lie together as one
// mapping, which holds no pointer, all the RELRO as a second, and all the data as a third.
#include "server/passes/split/split.h"

#include <fcntl.h>

#include <algorithm>

#include "base/parallel.h"
#include "server/capture/split_link_maps.h"
#include "server/passes/split/choice.h"
#include "server/passes/split/split_copy.h"

namespace omos {
namespace {

// A run of zeros in the middle of the data costs two more mappings, so only a long one is cut out.
constexpr uint64_t most_stored_zeros = 4 * cheap_filler;

// A chosen library, and where its parts lie from the start of the block.
struct PackedLibrary : ChosenLibrary {
  uint64_t code_offset = 0;
  Distances distances;
  std::string failure;  // why its copy could not be made
};

uint64_t first_instruction_of(const ElfModule& elf) {
  for (const Elf64_Phdr& segment : loaded_segments(elf))
    if ((segment.p_flags & PF_X) != 0) return segment.p_vaddr;
  return 0;
}

// The end of the pages that stay. They include the old place of RELRO.
uint64_t code_size_of(const ChosenLibrary& library) {
  return align_up(library.analysis.cut.relro.end.value, page_size);
}

// Returns the end of the code. A debugger reads the original files, and would take instructions
// that lie in the old place of some data for that data. So only headers and tables may lie there.
uint64_t pack_code(std::vector<PackedLibrary>& libraries) {
  uint64_t top = 0;
  uint64_t old_data_end = 0;
  for (PackedLibrary& library : libraries) {
    const uint64_t headers =
        std::min(first_instruction_of(*library.module->file->elf), old_data_end);
    library.code_offset = std::max(top, align_up(old_data_end - headers, page_size));
    top = library.code_offset + code_size_of(library);
    old_data_end =
        std::max(old_data_end, library.code_offset + library.analysis.cut.data.end.value);
  }
  return top;
}

// Puts a library's part at `top` or just above, raises that past it, and returns how far it moves.
// The address behind the part's last byte is left to it too.
uint64_t pack_part(const PackedLibrary& library, Range part, uint64_t alignment, uint64_t& top) {
  const uint64_t start = library.code_offset + part.start.value;
  const uint64_t distance = align_up(std::max(top, start) - start, alignment);
  top = start + distance + part.size() + 1;
  return distance;
}

// Every library writes to its data, if only at exit, so packing that to the byte saves a page fault
// for most. The order is ld.so's: when it clears the rest of a library's last page, it can only hit
// libraries that it has yet to load.
uint64_t pack_data(std::vector<PackedLibrary>& libraries, uint64_t top) {
  for (PackedLibrary& library : libraries) {
    const Cut& cut = library.analysis.cut;
    // Two libraries' variables in one cache line would slow their threads down.
    top = align_up(top, cut.data_alignment);
    library.distances.data = pack_part(library, cut.data, cut.data_alignment, top);
  }
  return align_up(top, page_size);
}

void pack(std::vector<PackedLibrary>& libraries, bool moves_relro, Plan& plan) {
  SplitLibraries& split = plan.split;
  split.code_size = pack_code(libraries);
  split.table_size = link_map_table_size(plan.modules.size());
  uint64_t top = split.code_size + split.table_size;
  for (PackedLibrary& library : libraries) {
    const Cut& cut = library.analysis.cut;
    if (moves_relro)
      library.distances.relro = pack_part(library, cut.relro, cut.relro_alignment, top);
    PlannedModule& module = *library.module;
    module.split_offset = library.code_offset;
    module.passes.set(Pass::split, true);
    module.counts["references_moved"] =
        std::ranges::count_if(library.analysis.references, [&](const Reference& reference) {
          return moves_relro || reference.to == Part::data || reference.from == Part::data;
        });
  }
  split.relro_size = align_up(top, page_size) - split.code_size;
  split.size = pack_data(libraries, split.code_size + split.relro_size);
}

// Writes the copies whose parts have moved, and has ld.so load those in place of the originals.
void move_parts(std::vector<PackedLibrary>& libraries, const FilesStage& stage) {
  SplitLibraries& split = stage.plan.split;
  split.copies = std::make_unique<ScratchFolder>(stage.scratch_folder);
  const auto path_of = [&](const PackedLibrary& library) {
    return fmt::format("{}/{}", split.copies->path(), library.code_offset);
  };
  const auto size_of = [](const PackedLibrary& library) { return code_size_of(library); };
  for_each_in_parallel(libraries, size_of, [&](PackedLibrary& library) {
    std::string content;
    try {
      content = split_copy(*library.module->file->elf, library.analysis, library.distances);
    } catch (const Error& error) {  // it works in memory, so the fault is the library's
      library.failure = error.what();
      return;
    }
    const std::string path = path_of(library);
    write_all(open_file(path, O_WRONLY | O_CREAT | O_EXCL).get(), content, path);
  });
  for (const PackedLibrary& library : libraries) {
    if (!library.failure.empty()) return undo_split(stage, library.failure);
    const ModuleFile& file = *library.module->file;
    const Cut& cut = library.analysis.cut;
    ModuleFile copy = split.originals.emplace_back(file);
    copy.span.end = {code_size_of(library)};
    copy.alignment = page_size;
    copy.old_dynamic = {file.elf->segment(PT_DYNAMIC)->p_vaddr};
    copy.elf = ElfModule::open(path_of(library));
    copy.split_data = moved(cut.data, {library.distances.data});
    if (library.distances.relro != 0)
      copy.split_relro = moved(cut.relro, {library.distances.relro});
    stage.files.replace(copy);
  }
}

void map_code(const Image& image, Range code, Layout& layout) {
  layout.add({code, PROT_READ | PROT_EXEC, Backing::code, nullptr, code});
  // Now and then a page of RELRO that has stayed holds the address of a function in the vDSO.
  for (Address start = code.start; start < code.end; start = start + page_size) {
    const Range page{start, start + page_size};
    if (!image.has_fixups(page)) continue;
    layout.add({page, PROT_READ | PROT_WRITE, Backing::data, nullptr, page, true});
    layout.protections.push_back({start.value, page_size, PROT_READ});
  }
}

void map_relro(const Image& image, Range relro, Layout& layout) {
  if (!image.has_fixups(relro))
    return layout.add({relro, PROT_READ, Backing::code, nullptr, relro});
  layout.add({relro, PROT_READ | PROT_WRITE, Backing::data, nullptr, relro});
  layout.protections.push_back({relro.start.value, relro.size(), PROT_READ});
}

void map_data(const Image& image, Range data, Layout& layout) {
  const auto add_stored = [&](Range range) {
    layout.add({range, PROT_READ | PROT_WRITE, Backing::data, nullptr, range});
  };
  Address stored_end = data.end;
  for (Address top = data.end; top > data.start;) {
    const Address content_end = image.end_of_content({data.start, top});
    if (top - content_end > most_stored_zeros) {
      add_stored({top, stored_end});
      layout.add({{content_end, top}, PROT_READ | PROT_WRITE, Backing::zeros});
      stored_end = content_end;
    }
    top = content_end - page_size;
  }
  add_stored({data.start, stored_end});
}

}  // namespace

void split_libraries(const FilesStage& stage) {
  SplitChoice choice = choose_split_libraries(stage);
  if (choice.libraries.empty()) return;
  std::vector<PackedLibrary> libraries;
  libraries.reserve(choice.libraries.size());
  for (ChosenLibrary& library : choice.libraries) libraries.push_back({std::move(library)});
  pack(libraries, choice.moves_relro, stage.plan);
  move_parts(libraries, stage);
}

void split_libraries(const RegionsStage& stage) {
  const SplitArea area = stage.plan.split_area();
  map_code(stage.capture.image, area.code, stage.layout);
  map_relro(stage.capture.image, area.relro, stage.layout);
  map_data(stage.capture.image, area.data, stage.layout);
}

void undo_split(const FilesStage& stage, const std::string& cause) {
  for (const ModuleFile& original : stage.plan.split.originals) stage.files.replace(original);
  stage.plan.split = {};
  for (PlannedModule& module : stage.plan.modules) {
    if (!module.split_offset) continue;
    module = {module.file, passes_for(stage.program, module.file->real_path)};
    module.leave_out(Pass::split, "loading failed with split libraries: " + cause);
  }
}

}  // namespace omos
