// Captures a program twice, and keeps the memory once every difference is explained.
#include "server/capture/capture.h"

#include <link.h>
#include <sched.h>

#include <algorithm>

#include "server/capture/split_link_maps.h"
#include "server/image/routines.h"

namespace omos {
namespace {

// Free in any worker, outside every window that the placer draws, and above any executable's fixed
// address. Only a constraint can put a module here.
constexpr Range temporary_area{{0x2000'0000'0000}, {0x2000'4000'0000}};
constexpr Range listing_heap{{0x2000'4000'0000}, {0x2000'8000'0000}};

constexpr uint64_t usual_heap_size = 32 << 20;  // constructors that run early allocate there too
constexpr uint64_t chunk_size = 256 << 10;
constexpr size_t max_link_maps = 100'000;

// Moves the temporary area up until none of `taken` is in it.
Range temporary_area_beside(std::vector<Range> taken) {
  std::ranges::sort(taken, {}, &Range::start);
  Range area = temporary_area;
  for (const Range range : taken) {
    if (!range.overlaps(area)) continue;
    area.start = {align_up(range.end.value, page_size)};
    area.end = area.start + temporary_area.size();
  }
  return area;
}

bool wants_executable_stack(const ModuleFile& executable) {
  const Elf64_Phdr* stack = executable.elf->segment(PT_GNU_STACK);
  return stack != nullptr && (stack->p_flags & PF_X) != 0;
}

// Copies whole pages, as mmap would show them.
void copy_segment(const LoadedModule& module, const Elf64_Phdr& segment, Image& image) {
  const Bytes file = module.file->elf->bytes();
  const uint64_t start = align_down(segment.p_offset, page_size);
  uint64_t end = segment.p_offset + segment.p_filesz;
  if (segment.p_memsz == segment.p_filesz) end = std::min(align_up(end, page_size), file.size());
  if (segment.p_filesz == 0) return;
  const Bytes source = slice(file, start, end - start);
  const Address address = module.base + pages_of(segment).start.value;
  std::memcpy(image.bytes(address, source.size()).data(), source.data(), source.size());
}

ImageModule describe(const LoadedModule& module) {
  return {module.file->path, module.file->real_path, module.file->elf,
          module.base,       module.span(),          module.split_data()};
}

Address find_debug_state(const LoaderRun& run) {
  const LoadedModule& interpreter = run.modules().interpreter();
  for (const uint32_t index : interpreter.file->elf->find_symbols("_r_debug"))
    return interpreter.base + interpreter.file->elf->symbol(index).value;
  const LoadedModule& executable = run.modules().executable();
  if (const auto entry = executable.file->elf->dynamic_entry_address(DT_DEBUG))
    return {run.tracee().read_record<Elf64_Dyn>(executable.base + *entry).d_un.d_ptr};
  refuse(Reason::unexplained, "{} has no _r_debug", interpreter.file->path);
}

// ld.so keeps its public list of link maps in search order, and leaves itself out if unneeded.
std::vector<LoadedModule> in_search_order(const LoaderRun& run) {
  std::vector<LoadedModule> rest = run.modules().all;
  std::vector<LoadedModule> ordered;
  const void* next = run.tracee().read_record<r_debug>(find_debug_state(run)).r_map;
  for (size_t count = 0; next != nullptr && count < max_link_maps; ++count) {
    const auto map = run.tracee().read_record<link_map>({reinterpret_cast<uint64_t>(next)});
    const auto module = std::find_if(rest.begin(), rest.end(), [&](const LoadedModule& candidate) {
      return candidate.span().contains({reinterpret_cast<uint64_t>(map.l_ld)});
    });
    if (module != rest.end()) {
      ordered.push_back(*module);
      rest.erase(module);
    }
    next = map.l_next;
  }
  for (const LoadedModule& module : rest) {
    if (module.file != run.modules().interpreter().file)
      refuse(Reason::unexplained, "ld.so mapped {} and did not list it", module.file->path);
    ordered.push_back(module);
  }
  return ordered;
}

// With __rseq_size, which ld.so sets only in the run whose registration succeeds.
std::vector<ProcessValue> process_values_of(const LoaderRun& run) {
  const LoadedModule& interpreter = run.modules().interpreter();
  std::vector<ProcessValue> values = run.initial_stack().process_values();
  if (const auto symbol = interpreter.file->elf->find_definition("__rseq_size")) {
    const auto size = run.tracee().read_record<uint16_t>(interpreter.base + symbol->value);
    values.push_back({launch::Source::rseq_size, size, size, 4});
  }
  return values;
}

class MemoryReader {
 public:
  MemoryReader(const LoaderRun& first, const LoaderRun& second, Image& image)
      : difference(process_values_of(first), process_values_of(second)),
        first_(first.tracee()),
        second_(second.tracee()),
        image_(image) {}

  void take(Range range, const std::string& owner, Address base) {
    for (Address address = range.start; address < range.end; address = address + chunk_size) {
      const uint64_t size = std::min(chunk_size, range.end - address);
      const std::span one = std::span(one_).first(size);
      const std::span other = std::span(other_).first(size);
      first_.read(address, one);
      second_.read(address, other);
      // Comparing first leaves the pages of a large .bss untouched.
      if (uint8_t* kept = image_.bytes(address, size).data();
          std::memcmp(kept, one.data(), size) != 0)
        std::memcpy(kept, one.data(), size);
      if (std::memcmp(one.data(), other.data(), size) == 0) continue;
      for (const Address word : difference.explain(address, one, other))
        refuse(Reason::unexplained, "the word at {}+{:#x} differs between processes ({:#x}, {:#x})",
               owner, word - base, load<uint64_t>(one, word - address),
               load<uint64_t>(other, word - address));
    }
  }

  Difference difference;

 private:
  const Tracee& first_;
  const Tracee& second_;
  Image& image_;
  std::vector<uint8_t> one_ = std::vector<uint8_t>(chunk_size);
  std::vector<uint8_t> other_ = std::vector<uint8_t>(chunk_size);
};

void require_same_behaviour(const LoaderRun& first, const LoaderRun& second) {
  const auto same_call = [](const launch::Call& one, const launch::Call& other) {
    return record_text(one) == record_text(other);
  };
  if (first.modules().all.size() != second.modules().all.size() ||
      first.used_heap() != second.used_heap() ||
      !std::equal(first.calls().begin(), first.calls().end(), second.calls().begin(),
                  second.calls().end(), same_call))
    refuse(Reason::unexplained, "ld.so took a different course in two runs");
}

}  // namespace

LoadedFiles list_loaded_files(const CaptureSubject& subject, ModuleFiles& files) {
  Bases bases;
  Address top = listing_heap.end;
  const auto base_of = [&](const ModuleFile& file) {
    if (file.elf->header().e_type == ET_EXEC) return Address{};
    if (!bases.contains(&file)) {
      const Address start{align_up(top.value, file.alignment)};
      bases[&file] = start - file.span.start.value;
      top = start + file.span.size();
    }
    return bases[&file];
  };
  const LoaderRun run(subject, files, {base_of, listing_heap, temporary_area}, 0, ::sched_getcpu());
  LoadedFiles loaded{subject.executable,
                     subject.interpreter,
                     {},
                     align_up(run.used_heap().size() + chunk_size, usual_heap_size)};
  for (const LoadedModule& library : run.modules().libraries())
    loaded.libraries.push_back(library.file);
  return loaded;
}

Capture capture_program(const CaptureSubject& subject, ModuleFiles& files, uint64_t heap_size,
                        const Bases& bases, const SplitArea& split) try {
  const auto base_of = [bases](const ModuleFile& file) {
    if (!bases.contains(&file)) refuse(Reason::stale, "{} appeared during the build", file.path);
    return bases.at(&file);
  };
  const Range interpreter = moved(subject.interpreter->span, base_of(*subject.interpreter));
  const Address heap = interpreter.end + patch_data_size;
  std::vector<Range> taken{{heap, heap + heap_size}, split.data};
  for (const auto& [file, base] : bases) taken.push_back(moved(file->span, base));
  const LoadAddresses addresses{
      base_of, {heap, heap + heap_size}, temporary_area_beside(std::move(taken)), split.data};
  const int cpu = ::sched_getcpu();
  const auto first = std::make_shared<LoaderRun>(subject, files, addresses, 0, cpu);
  const auto second = std::make_shared<LoaderRun>(subject, files, addresses, 1, cpu);
  require_same_behaviour(*first, *second);
  if (split.code.size() != 0)
    for (const auto& run : {first, second}) correct_link_maps(*run, split.table);

  Capture capture{{},
                  program_start(first->modules().executable(), first->modules().interpreter().base),
                  first->resume(),
                  first->calls(),
                  first->made_stack_executable() || wants_executable_stack(*subject.executable),
                  first->used_heap().end,
                  addresses.heap.end};
  capture.machine = launch::machine_signature(own_auxiliary_vector().data());
  Image& image = capture.image;
  MemoryReader reader(*first, *second, image);
  if (split.code.size() != 0) {
    image.add_memory({split.code.start, split.data.end});
    reader.take(split.data, "the data of the split libraries", split.data.start);
  }
  for (const LoadedModule& module : in_search_order(*first)) {
    const bool is_interpreter = module.file == subject.interpreter;
    image.modules.push_back(describe(module));
    image.modules.back().is_interpreter = is_interpreter;
    if (!module.is_split())
      image.add_memory(is_interpreter
                           ? Range{interpreter.start - patch_code_size, capture.heap_limit}
                           : module.span());
    for (const Elf64_Phdr& segment : loaded_segments(*module.file->elf)) {
      if ((segment.p_flags & PF_W) == 0)
        copy_segment(module, segment, image);
      else if (module.file->span.contains({segment.p_vaddr}))
        reader.take(moved(pages_of(segment), module.base), module.file->path, module.base);
    }
  }
  reader.take(first->used_heap(), "ld.so's heap", heap);

  image.set_patch_area({interpreter.start - patch_code_size, interpreter.start},
                       {interpreter.end, heap});
  image.fixups = std::move(reader.difference.fixups);
  image.identity = subject.identity;
  image.vdso = first->initial_stack().vdso();
  image.resolve_ifunc = [first](Address resolver) { return first->call(resolver); };
  capture.identities = std::move(reader.difference.identities);
  capture.runs = {first, second};
  find_entry_pointers(image);
  return capture;
} catch (const Refusal& refusal) {
  // These are about what ld.so or an IFUNC resolver did with the files. The other reasons, such as
  // denied ptrace, a changed input or a killed process, do not depend on splitting.
  const bool is_about_loading = refusal.reason() == Reason::load_failed ||
                                refusal.reason() == Reason::unexplained ||
                                refusal.reason() == Reason::unsupported;
  if (split.code.size() != 0 && is_about_loading) throw SplitLoadFailure(refusal);
  throw;
}

Capture capture_static_program(const LoadedModule& executable) {
  Capture capture{{}, program_start(executable, {})};
  capture.resume = capture.start.entry;
  capture.executable_stack = wants_executable_stack(*executable.file);
  capture.image.modules.push_back(describe(executable));
  capture.image.add_memory(executable.span());
  for (const Elf64_Phdr& segment : loaded_segments(*executable.file->elf))
    copy_segment(executable, segment, capture.image);
  return capture;
}

}  // namespace omos
