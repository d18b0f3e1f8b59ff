// The split pass. Each library needs at least two mappings, code and data, and is too small for a
// huge page, so a program with a hundred libraries spends its launch on mappings and page faults.
// This pass moves each library's data away from its code, by rewriting the references between the
// two in a copy of its file. All the code can then lie together as one mapping, and all the data as
// another. A library whose references cannot all be found stays whole.
#include "server/passes/split/split.h"

#include <fcntl.h>

#include <algorithm>

#include "server/capture/split_link_maps.h"
#include "server/passes/fragile_modules.h"
#include "server/passes/split/analysis.h"
#include "server/passes/split/split_copy.h"

namespace omos {
namespace {

// Well within the reach of a 32-bit displacement.
constexpr uint64_t largest_block = 512 << 20;
// A run of zeros in the middle of the data costs two more mappings, so only a long one is cut out.
constexpr uint64_t most_stored_zeros = 4 * cheap_filler;

struct ChosenLibrary {
  PlannedModule* module = nullptr;
  SplitAnalysis analysis;
  uint64_t code_offset = 0;  // from the block's start
  uint64_t data_offset = 0;
};

void leave_whole(PlannedModule& module, std::string reason) {
  module.leave_out(Pass::split, std::move(reason));
}

bool has_wishes(const Program& program, const ModuleFile& file) {
  const auto found = program.constraints.find(file.real_path);
  if (found == program.constraints.end()) return false;
  const auto is_set = [](const Wish& wish) {
    return wish.text || wish.data || !wish.avoid.empty();
  };
  return is_set(found->second.preferred) || is_set(found->second.required);
}

// The compiler's start files add one constructor, which refers to this symbol and writes nothing.
bool has_own_constructors(const ElfModule& elf) {
  const Section* init = elf.section(".init");
  return elf.dynamic_value(DT_INIT_ARRAYSZ) != 8 || init == nullptr ||
         elf.dynamic_value(DT_INIT) != init->header.sh_addr ||
         std::ranges::count(elf.symbols(), "_ITM_registerTMCloneTable", &DynamicSymbol::name) == 0;
}

uint64_t first_instruction_of(const ElfModule& elf) {
  for (const Elf64_Phdr& segment : loaded_segments(elf))
    if ((segment.p_flags & PF_X) != 0) return segment.p_vaddr;
  return 0;
}

// The end of the pages that stay.
uint64_t code_size_of(const ChosenLibrary& library) {
  const Address cut = library.analysis.cut.data.start;
  Address end;
  for (const Elf64_Phdr& segment : loaded_segments(*library.module->file->elf))
    if (segment.p_vaddr < cut.value)
      end = std::min(cut, Address{segment.p_vaddr + segment.p_memsz});
  return align_up(end.value, page_size);
}

// A library whose linker recorded its references is split without being asked for, since nothing
// has to be guessed. "no-direct-calls" is how a blueprint asks that a module's code stay as it is.
bool is_wanted(const PlannedModule& library) {
  return library.passes.has(Pass::split) ||
         (library.passes.has(Pass::direct_calls) && has_recorded_references(*library.file->elf));
}

// The reasons that need no analysis. `taken` is the size of the libraries chosen so far.
std::optional<std::string> why_it_stays_whole(const Program& program, const PlannedModule& library,
                                              uint64_t taken) {
  const ModuleFile& file = *library.file;
  if (!library.passes.has(Pass::concatenate)) return "switched off by the blueprint";
  if (!library.why_mapped_from_file.empty()) return library.why_mapped_from_file;
  if (has_wishes(program, file)) return "the blueprint constrains its address";
  if (read_only_size(file) >= least_huge_code)
    return "it is large enough for huge pages of its own";
  if (taken + file.span.size() > largest_block) return "the joined libraries are too large";
  return why_code_must_not_change(*file.elf);
}

std::vector<ChosenLibrary> choose_libraries(const FilesStage& stage) {
  const LoadedFiles& files = stage.plan.files;
  std::vector<ChosenLibrary> chosen;
  uint64_t taken = 0;
  for (PlannedModule& module : stage.plan.modules) {
    if (module.file == files.executable || module.file == files.interpreter) {
      if (module.passes.has(Pass::split))
        leave_whole(module, module.file == files.executable ? "an executable stays whole"
                                                            : "ld.so stays whole");
      continue;
    }
    if (!is_wanted(module)) continue;
    if (const auto reason = why_it_stays_whole(stage.program, module, taken)) {
      leave_whole(module, *reason);
      continue;
    }
    SplitAnalysis analysis = analyse_for_split(*module.file->elf, stage.derived_folder);
    if (!analysis.refusal.empty()) {
      leave_whole(module, analysis.refusal);
      continue;
    }
    chosen.push_back({&module, std::move(analysis)});
    taken += module.file->span.size();
  }
  return chosen;
}

// Every library writes to its data, if only at exit, so packing that to the byte saves a page fault
// for most. The order is ld.so's: when it clears the rest of a library's last page, it can only hit
// libraries that it has yet to load.
void pack(std::vector<ChosenLibrary>& libraries, Plan& plan) {
  SplitLibraries& split = plan.split;
  // A debugger reads the original files, and would take instructions that lie in the old place of
  // some data for that data. So only headers and tables may lie there.
  uint64_t old_data_end = 0;
  for (ChosenLibrary& library : libraries) {
    const uint64_t headers =
        std::min(first_instruction_of(*library.module->file->elf), old_data_end);
    library.code_offset = std::max(split.code_size, align_up(old_data_end - headers, page_size));
    split.code_size = library.code_offset + code_size_of(library);
    old_data_end =
        std::max(old_data_end, library.code_offset + library.analysis.cut.data.end.value);
  }
  split.table_size = link_map_table_size(plan.modules.size());

  // preinit guards a library whose constructors have yet to run by protecting its pages.
  const bool uses_preinit = std::ranges::any_of(
      plan.modules, [](const PlannedModule& module) { return module.passes.has(Pass::preinit); });
  uint64_t top = split.code_size + split.table_size;
  for (ChosenLibrary& library : libraries) {
    PlannedModule& module = *library.module;
    const Cut& cut = library.analysis.cut;
    const bool shares_data_pages = !uses_preinit || !has_own_constructors(*module.file->elf);
    const uint64_t alignment = shares_data_pages ? cut.alignment : page_size;
    library.data_offset = align_up(top, alignment) + cut.data.start.value % alignment;
    top = library.data_offset + cut.data.size();
    if (!shares_data_pages) top = align_up(top, page_size);
    module.split_offset = library.code_offset;
    module.passes.set(Pass::split, true);
    module.counts["references_moved"] = library.analysis.references.size();
  }
  split.size = align_up(top, page_size);
}

// Writes the copies whose data has moved, and has ld.so load those in place of the originals.
void move_data(const std::vector<ChosenLibrary>& libraries, const FilesStage& stage) {
  SplitLibraries& split = stage.plan.split;
  split.copies = std::make_unique<ScratchFolder>(stage.scratch_folder);
  for (const ChosenLibrary& library : libraries) {
    const ModuleFile& file = *library.module->file;
    const Range data = library.analysis.cut.data;
    const uint64_t distance = library.data_offset - library.code_offset - data.start.value;
    std::string content;
    try {
      content = split_copy(*file.elf, library.analysis, distance);
    } catch (const Error& error) {  // it works in memory, so the fault is the library's
      return undo_split(stage, error.what());
    }
    const std::string path = fmt::format("{}/{}", split.copies->path(), split.originals.size());
    write_all(open_file(path, O_WRONLY | O_CREAT | O_EXCL).get(), content, path);
    ModuleFile copy = split.originals.emplace_back(file);
    copy.span.end = {code_size_of(library)};
    copy.elf = ElfModule::open(path);
    copy.split_data = moved(data, {distance});
    stage.files.replace(copy);
  }
}

void map_code(const Image& image, Range code, Layout& layout) {
  layout.add({code, PROT_READ | PROT_EXEC, Backing::code, nullptr, code});
  // Now and then a page of RELRO holds the address of a function in the vDSO.
  for (Address start = code.start; start < code.end; start = start + page_size) {
    const Range page{start, start + page_size};
    if (!image.has_fixups(page)) continue;
    layout.add({page, PROT_READ | PROT_WRITE, Backing::data, nullptr, page, true});
    layout.protections.push_back({start.value, page_size, PROT_READ});
  }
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
  std::vector<ChosenLibrary> libraries = choose_libraries(stage);
  if (libraries.size() == 1)
    leave_whole(*libraries.front().module, "there is no other library to join it with");
  if (libraries.size() < 2) return;
  pack(libraries, stage.plan);
  move_data(libraries, stage);
}

void split_libraries(const RegionsStage& stage) {
  const SplitArea area = stage.plan.split_area();
  map_code(stage.capture.image, area.code, stage.layout);
  map_data(stage.capture.image, area.data, stage.layout);
}

void undo_split(const FilesStage& stage, const std::string& cause) {
  for (const ModuleFile& original : stage.plan.split.originals) stage.files.replace(original);
  stage.plan.split = {};
  for (PlannedModule& module : stage.plan.modules) {
    if (!module.split_offset) continue;
    module = {module.file, passes_for(stage.program, module.file->real_path)};
    leave_whole(module, "loading failed with split libraries: " + cause);
  }
}

}  // namespace omos
