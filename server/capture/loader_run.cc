// Starts ld.so in a tracee, as the kernel would, and runs it to the capture point.
#include "server/capture/loader_run.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>

#include "base/text.h"
#include "server/arch/start_code.h"
#include "server/image/refusal.h"

namespace omos {
namespace {

// Tracer and tracee take turns, which is faster where neither wakes another CPU.
class CpuPin {
 public:
  explicit CpuPin(int cpu) : is_pinned_(::sched_getaffinity(0, sizeof allowed_, &allowed_) == 0) {
    if (is_pinned_) stay_on_cpu(cpu);
  }
  CpuPin(const CpuPin&) = delete;
  CpuPin& operator=(const CpuPin&) = delete;
  ~CpuPin() {
    if (is_pinned_) ::sched_setaffinity(0, sizeof allowed_, &allowed_);
  }

 private:
  cpu_set_t allowed_{};
  bool is_pinned_;
};

void map_or_fail(Range range, int protection, int flags, int fd, uint64_t offset) {
  if (range.size() == 0) return;
  void* wanted = reinterpret_cast<void*>(range.start.value);
  if (::mmap(wanted, range.size(), protection, MAP_PRIVATE | flags, fd,
             static_cast<off_t>(offset)) != wanted)
    fail_errno("cannot map {:#x}", range.start.value);
}

void map_like_the_kernel(const LoadedModule& module) {
  const Fd fd = open_file(module.file->elf->path(), O_RDONLY);
  map_or_fail(module.span(), PROT_NONE, MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
  for (const Elf64_Phdr& segment : loaded_segments(*module.file->elf)) {
    const Range pages = moved(pages_of(segment), module.base);
    const Address file_end = module.base + segment.p_vaddr + segment.p_filesz;
    const Address zeros{align_up(file_end.value, page_size)};
    const int protection = protection_of(segment);
    map_or_fail(pages, protection, MAP_FIXED | MAP_ANONYMOUS, -1, 0);
    if (segment.p_filesz == 0) continue;
    map_or_fail({pages.start, zeros}, protection, MAP_FIXED, fd.get(),
                align_down(segment.p_offset, page_size));
    if (segment.p_memsz > segment.p_filesz && (protection & PROT_WRITE) != 0)
      std::memset(reinterpret_cast<void*>(file_end.value), 0, zeros - file_end);
  }
}

Address resume_address(const LoadedModule& interpreter) {
  const ElfModule& elf = *interpreter.file->elf;
  const uint64_t entry = elf.header().e_entry;
  const auto offset = arch::return_from_dl_start(elf.bytes_from(entry));
  if (!offset)
    refuse(Reason::unexplained, "{} does not start by calling _dl_start", interpreter.file->path);
  return interpreter.base + entry + *offset;
}

// ld.so finds the executable's $ORIGIN by a raw readlink, when first needed; in a launched image
// that would name the bootstrap loader. A preload that does not exist makes it look now.
std::vector<std::string> with_origin_probe(std::vector<std::string> variables) {
  auto preload = std::find_if(variables.rbegin(), variables.rend(), [](const std::string& text) {
    return text.starts_with("LD_PRELOAD=");
  });
  if (preload == variables.rend()) {
    variables.emplace_back("LD_PRELOAD=");
    preload = variables.rbegin();
  }
  *preload += fmt::format(" $ORIGIN/{}", origin_probe);
  return variables;
}

}  // namespace

ProgramStart program_start(const LoadedModule& executable, Address interpreter_base) {
  const ElfModule& elf = *executable.file->elf;
  const Elf64_Ehdr& header = elf.header();
  for (const Elf64_Phdr& segment : loaded_segments(elf))
    if (header.e_phoff - segment.p_offset < segment.p_filesz)
      return {executable.base + header.e_entry,
              executable.base + segment.p_vaddr + (header.e_phoff - segment.p_offset),
              header.e_phnum, interpreter_base};
  refuse(Reason::unsupported, "{} does not map its program headers", executable.file->path);
}

LoaderRun::LoaderRun(const CaptureSubject& subject, ModuleFiles& files, LoadAddresses addresses,
                     int variant, int cpu)
    : subject_(subject),
      files_(files),
      addresses_(std::move(addresses)),
      modules_{{{subject.executable, addresses_.base_of(*subject.executable)},
                {subject.interpreter, addresses_.base_of(*subject.interpreter)}}},
      initial_stack_(variant, program_start(modules_.executable(), modules_.interpreter().base),
                     with_origin_probe(subject.variables), subject.variables.size()),
      tracee_(cpu, [this] { prepare_child(); }),
      resume_(resume_address(modules_.interpreter())),
      watch_(tracee_, initial_stack_, modules_, syscall_site()),
      heap_top_(addresses_.heap.start),
      temporary_top_(addresses_.temporary.start) {
  const CpuPin pin(cpu);
  tracee_.write(resume_, code_at_resume());
  tracee_.jump(modules_.interpreter().base + subject.interpreter->elf->header().e_entry,
               initial_stack_.stack_pointer());
  while (runs_to_system_call()) {
    serve(tracee_.pending_call());
    // ld.so sets up the first thread when it knows every module's thread-local storage.
    if (addresses_.only_maps && !calls_.empty()) return;
  }
  if (!messages_.empty()) refuse_with_messages();
  watch_.require_usual_reads();
  if (temporary_files_ != 0) refuse(Reason::unexplained, "ld.so keeps a data file mapped");

  const arch::Registers& registers = tracee_.registers();
  if (registers.breakpoint() != resume_ ||
      registers.stack_pointer() != initial_stack_.stack_pointer() ||
      registers.result() != program_start(modules_.executable(), {}).entry.value)
    refuse(Reason::unexplained, "ld.so did not return from _dl_start as expected");
}

std::string LoaderRun::code_at_resume() {
  return fmt::format("{0}{1}{0}", arch::breakpoint_instruction, arch::system_call_instruction);
}

void LoaderRun::prepare_child() const {
  for (const LoadedModule& module : modules_.all) map_like_the_kernel(module);
  map_or_fail(addresses_.split_data, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | MAP_FIXED_NOREPLACE,
              -1, 0);
  // Without the launch's folder, relative paths fail as they would there.
  if (::chdir(files_.working_folder().c_str()) != 0 && ::chdir("/proc/self/fdinfo") != 0)
    fail_errno("cannot change folder");
}

// False if the process reaches a breakpoint first.
bool LoaderRun::runs_to_system_call() {
  for (;;) {
    const Tracee::Stop stop = tracee_.run();
    if (stop == Tracee::Stop::breakpoint) return false;
    if (stop == Tracee::Stop::system_call) break;
    watch_.serve_fault();
  }
  watch_.check_system_call(tracee_.pending_call());
  return true;
}

// ld.so names the program by the initial stack's argv[0].
void LoaderRun::refuse_with_messages() const {
  std::string text = join(split(messages_, "\n"), "; ");
  if (const std::string_view stand_in = "program: "; text.starts_with(stand_in))
    text.erase(0, stand_in.size());
  refuse(Reason::load_failed, "{}: {}", subject_.executable->path,
         text.empty() ? "exits while it is loaded" : text);
}

Address LoaderRun::call(Address function, const arch::CallArguments& arguments) {
  tracee_.call(function, initial_stack_.stack_pointer(), arguments, resume_);
  if (runs_to_system_call()) {
    tracee_.answer(-ENOSYS);
    refuse(Reason::unexplained, "the resolver at {:#x} makes a system call", function.value);
  }
  if (tracee_.registers().breakpoint() != resume_)
    refuse(Reason::unexplained, "the resolver at {:#x} does not return", function.value);
  watch_.require_usual_reads();
  return {tracee_.registers().result()};
}

}  // namespace omos
