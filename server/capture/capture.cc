// Captures a program twice, and keeps the memory once every difference is explained.
#include "server/capture/capture.h"

#include <link.h>
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>

#include "server/capture/segments.h"
#include "server/capture/sliding.h"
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

ImageModule describe(const LoadedModule& module) {
  return {module.file->path, module.file->real_path, module.file->elf,    module.base,
          module.span(),     module.split_data(),    module.split_relro()};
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
  explicit MemoryReader(Capture& capture)
      : difference(process_values_of(*capture.runs[0]), process_values_of(*capture.runs[1])),
        first_(capture.runs[0]->tracee()),
        second_(capture.runs[1]->tracee()),
        slide_(capture.slide),
        image_(capture.image) {}

  void take(Range range, const std::string& owner, Address base) {
    for (Address address = range.start; address < range.end; address = address + chunk_size) {
      const uint64_t size = std::min(chunk_size, range.end - address);
      const Range read{std::max(range.start, address - margin),
                       std::min(range.end, address + size + margin)};
      std::span one = std::span(one_).first(read.size());
      std::span other = std::span(other_).first(read.size());
      first_.read(read.start, one);
      second_.read(slid_by(image_, slide_, read.start), other);
      if (!are_equal(one, other)) take_pointers(read.start, one, other, slide_, image_.pointers);
      one = one.subspan(address - read.start, size);
      other = other.subspan(address - read.start, size);
      // Comparing first leaves the pages of a large .bss untouched.
      if (const std::span kept = image_.bytes(address, size); !are_equal(kept, one))
        std::memcpy(kept.data(), one.data(), size);
      if (are_equal(one, other)) continue;
      for (const Address word : difference.explain(address, one, other))
        refuse(Reason::unexplained, "the word at {}+{:#x} differs between processes ({:#x}, {:#x})",
               owner, word - base, load<uint64_t>(one, word - address),
               load<uint64_t>(other, word - address));
    }
  }

  Difference difference;

 private:
  static constexpr uint64_t margin = 8;  // a misaligned pointer may lie across two chunks
  static bool are_equal(Bytes one, Bytes other) { return text_of(one) == text_of(other); }

  const Tracee& first_;
  const Tracee& second_;
  uint64_t slide_;
  Image& image_;
  std::vector<uint8_t> one_ = std::vector<uint8_t>(chunk_size + 2 * margin);
  std::vector<uint8_t> other_ = std::vector<uint8_t>(chunk_size + 2 * margin);
};

void require_same_behaviour(const Capture& capture) {
  const LoaderRun& first = *capture.runs[0];
  const LoaderRun& second = *capture.runs[1];
  const auto same_call = [&](launch::Call one, const launch::Call& other) {
    for (uint64_t& argument : one.arguments)
      argument = slid_by(capture.image, capture.slide, Address{argument}).value;
    return record_text(one) == record_text(other);
  };
  if (first.modules().all.size() != second.modules().all.size() ||
      first.used_heap().size() != second.used_heap().size() ||
      !std::ranges::equal(first.calls(), second.calls(), same_call))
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
  LoadAddresses addresses{base_of, listing_heap, temporary_area};
  addresses.only_maps = true;
  const LoaderRun run(subject, files, addresses, 0, ::sched_getcpu());
  LoadedFiles loaded{subject.executable,
                     subject.interpreter,
                     {},
                     align_up(run.used_heap().size() + chunk_size, usual_heap_size)};
  for (const LoadedModule& library : run.modules().libraries())
    loaded.libraries.push_back(library.file);
  return loaded;
}

Capture capture_program(const CaptureSubject& subject, ModuleFiles& files, uint64_t heap_size,
                        const Bases& bases, const SplitArea& split, bool slides) try {
  const Range interpreter = moved(subject.interpreter->span, bases.at(subject.interpreter));
  const Address heap = interpreter.end + patch_data_size;
  const Range around_interpreter{interpreter.start - patch_code_size, heap + heap_size};
  std::vector<Range> taken{around_interpreter, split.relocated()};
  std::vector<LoadedModule> modules;
  for (const auto& [file, base] : bases) {
    modules.push_back({file, base});
    taken.push_back(modules.back().span());
  }
  Capture capture;
  Image& image = capture.image;
  if (slides) choose_slid_range(modules, {around_interpreter, split.data}, image);

  const Range temporary = temporary_area_beside(std::move(taken));
  const int cpu = ::sched_getcpu();
  const auto load = [&](int variant, uint64_t slide) {
    const auto base_of = [bases, slide](const ModuleFile& file) {
      if (!bases.contains(&file)) refuse(Reason::stale, "{} appeared during the build", file.path);
      return bases.at(&file) + (file.elf->header().e_type == ET_EXEC ? 0 : slide);
    };
    auto run =
        std::make_shared<LoaderRun>(subject, files,
                                    LoadAddresses{base_of, moved({heap, heap + heap_size}, {slide}),
                                                  temporary, moved(split.relocated(), {slide})},
                                    variant, cpu);
    if (split.code.size() == 0) return run;
    correct_link_maps(*run, moved(split.table, {slide}));
    run->tracee().protect(run->syscall_site(), moved(split.relro, {slide}), PROT_READ);
    return run;
  };
  capture.slide = slide_of_second_run(image);
  capture.runs = {load(0, 0), load(1, capture.slide)};
  require_same_behaviour(capture);

  const std::shared_ptr<LoaderRun> first = capture.runs[0];
  capture.start = program_start(first->modules().executable(), first->modules().interpreter().base);
  capture.resume = first->resume();
  capture.calls = first->calls();
  capture.executable_stack =
      first->made_stack_executable() || wants_executable_stack(*subject.executable);
  capture.heap_end = first->used_heap().end;
  capture.heap_limit = around_interpreter.end;
  capture.machine = launch::machine_signature(own_auxiliary_vector().data());
  MemoryReader reader(capture);
  if (split.code.size() != 0) {
    image.add_memory({split.code.start, split.data.end});
    reader.take(split.relocated(), "the RELRO and data of the split libraries", split.relro.start);
  }
  for (const LoadedModule& module : in_search_order(*first)) {
    const bool is_interpreter = module.file == subject.interpreter;
    image.modules.push_back(describe(module));
    image.modules.back().is_interpreter = is_interpreter;
    if (!module.is_split()) image.add_memory(is_interpreter ? around_interpreter : module.span());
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

Capture capture_static_program(const LoadedModule& executable, bool slides) {
  Capture capture{{}, program_start(executable, {})};
  if (slides) choose_slid_range({executable}, {}, capture.image);
  capture.resume = capture.start.entry;
  capture.executable_stack = wants_executable_stack(*executable.file);
  capture.image.modules.push_back(describe(executable));
  capture.image.add_memory(executable.span());
  for (const Elf64_Phdr& segment : loaded_segments(*executable.file->elf))
    copy_segment(executable, segment, capture.image);
  return capture;
}

}  // namespace omos
