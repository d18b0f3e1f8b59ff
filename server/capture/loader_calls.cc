// What each system call of ld.so's means for the image.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/rseq.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <algorithm>

#include "server/capture/difference.h"
#include "server/capture/loader_run.h"
#include "server/image/refusal.h"

namespace omos {
namespace {

// ld.so asks for the break and keeps the answer in a variable that libc's brk does not share.
constexpr int64_t unused_break = 0x7000'0000'0000;

[[noreturn]] void refuse_call(const SystemCall& call) {
  refuse(Reason::unexplained, "system call {}({:#x}, {:#x}, {:#x}) is made during loading",
         call.number, call.arguments[0], call.arguments[1], call.arguments[2]);
}

Range range_of(const SystemCall& call) {
  return {{call.arguments[0]}, {align_up(call.arguments[0] + call.arguments[1], page_size)}};
}

bool holds(Range outer, Range inner) {
  return outer.start <= inner.start && inner.end <= outer.end;
}

Address take(Address& top, Range area, uint64_t size) {
  size = align_up(size, page_size);
  if (size > area.end - top) refuse(Reason::unsupported, "ld.so needs too much memory");
  return std::exchange(top, top + size);
}

}  // namespace

void LoaderRun::serve(const SystemCall& call) {
  if (arch::controls_processor(call)) return serve_thread_setup(call);
  const auto [number, argument] = arch::in_common_form(call);
  switch (number) {
    case SYS_openat:
      return serve_open(call);
    case SYS_close:
      open_modules_.erase(argument[0]);
      [[fallthrough]];
    case SYS_read:
    case SYS_pread64:
    case SYS_lseek:
    case SYS_uname:  // the kernel is part of the platform key
      tracee_.perform(call);
      return;
    case SYS_getcwd:
      files_.note_working_folder();
      tracee_.perform(call);
      return;
    case SYS_fstat:
      return serve_status(call, argument[0], {argument[1]});
    case SYS_newfstatat:
      if ((argument[3] & AT_EMPTY_PATH) != 0) return serve_status(call, argument[0], {argument[2]});
      [[fallthrough]];
    case SYS_faccessat:
      return serve_path_probe(call, argument[1]);
    case SYS_readlinkat:
      return serve_readlink(argument[1], argument[2], argument[3]);
    case SYS_brk:
      if (argument[0] != 0) refuse_call(call);
      return tracee_.answer(unused_break);
    case SYS_mmap:
      return serve_map(call);
    case SYS_munmap:
      return serve_unmap(call);
    case SYS_mprotect:
      return serve_protect(call);
    case SYS_set_tid_address:
    case SYS_set_robust_list:
    case SYS_rseq:
      return serve_thread_setup(call);
    case SYS_getrandom:
      return serve_random(call);
    case SYS_prlimit64:
      return serve_limit(call);
    case SYS_write:
    case SYS_writev:
      return serve_message(call);
    case SYS_exit:
    case SYS_exit_group:
      refuse_with_messages();
    default:
      refuse_call(call);
  }
}

void LoaderRun::serve_open(SystemCall call) {
  const std::string path = tracee_.read_string({call.arguments[1]});
  if (name_of(path) == origin_probe) {
    expects_probe_message_ = true;
    return tracee_.answer(-ENOENT);
  }
  if (static_cast<int>(call.arguments[0]) != AT_FDCWD ||
      (call.arguments[2] & ~uint64_t{O_CLOEXEC}) != O_RDONLY || path.starts_with("/proc/") ||
      path.starts_with("/sys/") || path.starts_with("/dev/fd/")) {
    files_.note(InputKind::presence, path);
    refuse(Reason::unexplained, "{} is opened during loading", path);
  }
  const ModuleFile* file = files_.open(path);
  if (file != nullptr) {
    const std::string& source = file->elf->path();
    tracee_.write(initial_stack_.spare_page(), {source.c_str(), source.size() + 1});
    call.arguments[1] = initial_stack_.spare_page().value;
  }
  const int64_t fd = tracee_.perform(call);
  if (fd >= 0 && file != nullptr) open_modules_[fd] = {file};
}

// A view passes for its original, so that dlopen of the original finds it loaded.
void LoaderRun::serve_status(const SystemCall& call, uint64_t fd, Address buffer) {
  const auto module = open_modules_.find(fd);
  if (tracee_.perform(call) != 0 || module == open_modules_.end()) return;
  const uint64_t mask = initial_stack_.variant() == 0 ? 0 : identity_mask;
  auto status = tracee_.read_record<struct stat>(buffer);
  status.st_dev = module->second.file->stamp.device ^ mask;
  status.st_ino = module->second.file->stamp.inode ^ mask;
  tracee_.write(buffer, record_text(status));
}

void LoaderRun::serve_path_probe(const SystemCall& call, uint64_t path_argument) {
  files_.note(InputKind::presence, tracee_.read_string({path_argument}));
  tracee_.perform(call);
}

void LoaderRun::serve_readlink(uint64_t path, uint64_t buffer, uint64_t size) {
  if (const std::string link = tracee_.read_string({path}); link != "/proc/self/exe")
    refuse(Reason::unexplained, "the link {} is read during loading", link);
  const std::string_view target = std::string_view(subject_.identity).substr(0, size);
  tracee_.write({buffer}, target);
  tracee_.answer(static_cast<int64_t>(target.size()));
}

const LoadedModule* LoaderRun::module_holding(Range range) const {
  for (const LoadedModule& module : modules_.all)
    if (holds(module.span(), range)) return &module;
  return nullptr;
}

void LoaderRun::map_at(SystemCall call, Address address) {
  call.arguments[0] = address.value;
  call.arguments[3] = (call.arguments[3] & ~uint64_t{MAP_FIXED}) | MAP_FIXED_NOREPLACE;
  const int64_t result = tracee_.perform(call);
  if (result == -EEXIST)
    refuse(Reason::address_in_use, "the address {:#x} is not free", address.value);
  if (result >= 0 && result != static_cast<int64_t>(address.value)) refuse_call(call);
}

// ld.so first maps a library's whole extent. Other libraries lie within that of a split one.
void LoaderRun::map_module(SystemCall call, const LoadedModule& module) {
  const Range span = module.span();
  const Range data = module.split_data();
  const uint64_t end = align_up(std::max(span.end, data.end).value, page_size);
  if (span.start.value + align_up(call.arguments[1], page_size) != end ||
      ((call.arguments[3] & MAP_FIXED) != 0 && call.arguments[0] != span.start.value))
    refuse_call(call);
  const ElfModule& elf = *module.file->elf;
  for (const Elf64_Phdr& segment : loaded_segments(elf))
    if (!module.file->span.contains({segment.p_vaddr}) && segment.p_filesz != 0)
      tracee_.write(module.base + segment.p_vaddr,
                    text_of(elf.bytes_at(segment.p_vaddr, segment.p_filesz)));
  call.arguments[1] = span.size();
  map_at(call, span.start);
}

void LoaderRun::serve_map(const SystemCall& call) {
  const uint64_t size = call.arguments[1];
  const bool fixed = (call.arguments[3] & MAP_FIXED) != 0;
  const bool anonymous = (call.arguments[3] & MAP_ANONYMOUS) != 0;
  if (!fixed && arch::asks_for_low_address(call.arguments[3]))
    refuse(Reason::unsupported,
           "ld.so is set to map code below 2 GiB, where no image lies; to get one, take "
           "glibc.cpu.prefer_map_32bit_exec out of GLIBC_TUNABLES");

  if (anonymous && !fixed && call.arguments[2] == PROT_NONE) {
    // Room in which to align the module that is being loaded. Its address is aligned already.
    for (const auto& [fd, module] : open_modules_) {
      if (module.mapped) continue;
      const Address start = addresses_.base_of(*module.file) + module.file->span.start.value;
      reservation_ = {start, start + align_up(size, page_size)};
      return tracee_.answer(static_cast<int64_t>(start.value));
    }
    refuse_call(call);
  }
  const auto module = anonymous ? open_modules_.end() : open_modules_.find(call.arguments[4]);
  if (module != open_modules_.end() && !module->second.mapped) {
    module->second.mapped = true;
    modules_.all.push_back({module->second.file, addresses_.base_of(*module->second.file)});
    return map_module(call, modules_.all.back());
  }
  if (fixed && holds(addresses_.split_data, range_of(call))) {
    tracee_.answer(static_cast<int64_t>(call.arguments[0]));  // map_module has filled it
  } else if (fixed) {
    const LoadedModule* holder = module_holding(range_of(call));
    if (holder == nullptr) refuse_call(call);
    if (tracee_.perform(call) == -ENOMEM)
      throw_system_error(ENOMEM, "cannot map " + holder->file->path);
  } else if (anonymous) {
    if (call.arguments[2] != (PROT_READ | PROT_WRITE)) refuse_call(call);
    map_at(call, take(heap_top_, addresses_.heap, size));
  } else {
    map_at(call, take(temporary_top_, addresses_.temporary, size));
    ++temporary_files_;
  }
}

void LoaderRun::serve_unmap(const SystemCall& call) {
  const Range range = range_of(call);
  if (holds(addresses_.temporary, range))
    --temporary_files_;
  else if (!holds(reservation_, range) || range.overlaps(modules_.all.back().span()))
    refuse_call(call);
  tracee_.answer(0);
}

// The layout derives protections from the program headers, so nothing else may change them.
void LoaderRun::serve_protect(const SystemCall& call) {
  const uint64_t protection = call.arguments[2];
  if ((protection & PROT_GROWSDOWN) != 0 && (protection & PROT_EXEC) != 0) {
    made_stack_executable_ = true;
    return tracee_.answer(0);
  }
  const Range range = range_of(call);
  // The gap in the split library that is being loaded belongs to its neighbours.
  if (const LoadedModule& last = modules_.all.back();
      protection == PROT_NONE && last.is_split() &&
      holds({last.span().start, last.split_data().start}, range))
    return tracee_.answer(0);
  // RELRO that has moved shares its pages with that of libraries which are yet to be relocated.
  if (protection == PROT_READ && holds(addresses_.split_data, range) &&
      std::ranges::any_of(modules_.all, [&](const LoadedModule& split) {
        return range == moved(relro_pages(*split.file->elf), split.base);
      }))
    return tracee_.answer(0);
  const LoadedModule* module = module_holding(range);
  const bool is_relro = module != nullptr && protection == PROT_READ &&
                        range == moved(relro_pages(*module->file->elf), module->base);
  const bool is_hole = module != nullptr && protection == PROT_NONE;
  if (!is_relro && !is_hole && range.size() != 0) refuse_call(call);
  tracee_.perform(call);
}

void LoaderRun::serve_thread_setup(const SystemCall& call) {
  const auto& argument = call.arguments;
  launch::Call repeated{call.number, {argument[0]}};
  if (arch::controls_processor(call)) {
    const int64_t result = tracee_.perform(call);
    if (result == -EINVAL) return;  // a feature that this kernel lacks
    if (result != 0 || !arch::sets_thread_pointer(call)) refuse_call(call);
    repeated.arguments[1] = argument[1];
    watch_.guard_arguments();  // ld.so relocates nothing before it has a thread pointer
  } else if (call.number == SYS_set_tid_address) {
    tracee_.answer(static_cast<int64_t>(initial_stack_.thread_id()));
  } else if (call.number == SYS_set_robust_list) {
    repeated.arguments[1] = argument[1];
    tracee_.answer(0);
  } else {
    // The kernel overwrites this if the launch can register; otherwise libc sees that it could not.
    const int32_t unregistered = RSEQ_CPU_ID_REGISTRATION_FAILED;
    tracee_.write({argument[0] + offsetof(struct rseq, cpu_id)}, record_text(unregistered));
    repeated = {call.number, {argument[0], argument[1], argument[2], argument[3]}};
    // It fails in the second run, so the words that depend on its success show as differences.
    tracee_.answer(initial_stack_.variant() == 0 ? 0 : -ENOSYS);
  }
  calls_.push_back(repeated);
}

void LoaderRun::serve_random(const SystemCall& call) {
  const uint64_t size = call.arguments[1];
  if (size % 8 != 0 || size > 64) refuse_call(call);
  for (uint64_t offset = 0; offset < size; offset += 8)
    tracee_.write({call.arguments[0] + offset},
                  record_text(initial_stack_.random_word(random_words_++)));
  tracee_.answer(static_cast<int64_t>(size));
}

void LoaderRun::serve_limit(const SystemCall& call) {
  if (call.arguments[1] != RLIMIT_STACK || call.arguments[2] != 0) refuse_call(call);
  tracee_.write({call.arguments[3]}, record_text(rlimit{subject_.stack_limit, RLIM_INFINITY}));
  tracee_.answer(0);
}

// An image could not repeat a warning, so any message refuses it. The exception is the one
// that follows the failure to open the origin probe, which ld.so writes with a single call.
void LoaderRun::serve_message(const SystemCall& call) {
  std::vector<iovec> pieces;
  if (call.number == SYS_write)
    pieces.push_back({reinterpret_cast<void*>(call.arguments[1]), call.arguments[2]});
  else
    for (uint64_t index = 0; index < call.arguments[2]; ++index)
      pieces.push_back(tracee_.read_record<iovec>({call.arguments[1] + index * sizeof(iovec)}));
  std::string message;
  for (const iovec& piece : pieces) {
    std::vector<uint8_t> bytes(std::min<size_t>(piece.iov_len, page_size));
    tracee_.read({reinterpret_cast<uint64_t>(piece.iov_base)}, bytes);
    message += text_of(bytes);
  }
  if (!std::exchange(expects_probe_message_, false)) messages_ += message;
  tracee_.answer(static_cast<int64_t>(message.size()));
}

}  // namespace omos
