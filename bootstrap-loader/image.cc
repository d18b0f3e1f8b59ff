// Maps, repairs and protects an image.
#include "bootstrap-loader/image.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include "bootstrap-loader/arena.h"
#include "proto/slide.h"

namespace omos::bare {
namespace {

// False if `rest` is too short.
template <typename Record>
bool take(Text& rest, size_t count, std::span<const Record>& records) {
  if (count > rest.size() / sizeof(Record)) return false;
  records = {reinterpret_cast<const Record*>(rest.data()), count};
  rest.remove_prefix(records.size_bytes());
  return true;
}

constexpr const char* cannot_map = "its image cannot be mapped in this process";

bool map_one(const launch::Mapping& mapping, const int* sources) {
  if (mapping.flags & launch::copied) {
    sys(SYS_madvise, mapping.address, mapping.size, MADV_POPULATE_WRITE);  // saves the faults
    return sys(SYS_pread64, sources[mapping.region], mapping.address, mapping.size,
               mapping.page_offset * page_size) == static_cast<long>(mapping.size);
  }
  const bool is_anonymous = mapping.region == launch::anonymous_region;
  const int flags = MAP_PRIVATE | (is_anonymous ? MAP_ANONYMOUS : 0) |
                    (mapping.flags & launch::overlay ? MAP_FIXED : MAP_FIXED_NOREPLACE) |
                    (mapping.flags & launch::populated ? MAP_POPULATE : 0);
  const long address = sys(SYS_mmap, mapping.address, mapping.size, mapping.protection, flags,
                           is_anonymous ? -1 : sources[mapping.region],
                           is_anonymous ? 0 : mapping.page_offset * page_size);
  if (static_cast<uint64_t>(address) != mapping.address) {
    // Before Linux 4.17 the address is only a hint.
    if (address > 0) sys(SYS_munmap, address, mapping.size);
    return false;
  }
  if (mapping.flags & launch::huge) sys(SYS_madvise, address, mapping.size, MADV_HUGEPAGE);
  return true;
}

// Writes one byte as it is. The last page is the likeliest to be used anyway.
void mark_for_core(const launch::Protection& range) {
  const bool is_writable = range.protection & PROT_WRITE;
  if (!is_writable &&
      sys(SYS_mprotect, range.address, range.size, range.protection | PROT_WRITE) != 0)
    return;
  __atomic_fetch_or(reinterpret_cast<volatile char*>(range.address + range.size - 1), 0,
                    __ATOMIC_RELAXED);
  if (!is_writable) sys(SYS_mprotect, range.address, range.size, range.protection);
}

uint64_t keyed_variable(const Process& process, size_t index) {
  for (const char** entry = process.environment; *entry; ++entry)
    if (is_keyed(*entry) && index-- == 0) return address_of(*entry);
  return 0;
}

uint64_t random_word(const Process& process, size_t index) {
  uint64_t word = 0;
  const auto* bytes = reinterpret_cast<const char*>(process.auxiliary_value(AT_RANDOM));
  std::memcpy(&word, bytes + index * sizeof word, sizeof word);
  return word;
}

}  // namespace

uint64_t fresh_random_word() {
  constexpr int nonblocking = 1;
  uint64_t word = 0;
  return sys(SYS_getrandom, &word, sizeof word, nonblocking) > 0 ? word : cycle_count();
}

// The kernel then starts the stack at the highest address, and leaves no gap below its strings. By
// chance both happen once in 2^31 launches. Asking would take calls that a sandbox may forbid.
bool has_random_addresses(const Process& process) {
  constexpr uint64_t highest_stack = 0x7fff'ffff'f000;
  return address_of(end_of(process.executed_path())) != highest_stack - 8 ||
         address_of(process.arguments[0]) - process.auxiliary_value(AT_PLATFORM) >= 24;
}

bool ImageMapper::parse(Text body) {
  std::span<const launch::Manifest> manifest;
  std::span<const char> strings;
  if (!take(body, 1, manifest)) return false;
  manifest_ = const_cast<launch::Manifest*>(manifest.data());
  if (!take(body, manifest_->mapping_count, mappings_) ||
      !take(body, manifest_->protection_count, protections_) ||
      !take(body, manifest_->core_range_count, core_ranges_) ||
      !take(body, manifest_->call_count, calls_) || !take(body, manifest_->file_count, files_) ||
      files_.size() > launch::max_mapped_files || !take(body, manifest_->strings_size, strings) ||
      !take(body, manifest_->fixup_count, fixups_) || mappings_.empty() != is_program_list())
    return false;
  Text rest(strings.data(), strings.size());
  name_ = take_piece(rest, 0).data();
  executed_path_ = rest.data();
  const bool is_complete = rest.ends_with('\0');
  take_piece(rest, 0);
  unset_variables_ = rest;
  return is_complete;
}

// What a program will allocate is unknown, so only a limit that leaves much room counts as
// harmless.
bool ImageMapper::strains_limits() const {
  constexpr uint64_t room = 256 << 20;
  const uint64_t size = manifest_->native_size;
  if (limit_of(RLIMIT_AS) < size + room || limit_of(RLIMIT_DATA) < size + room) return true;
  // Below the modules' own size, the difference wraps around: mlockall fails under ld.so too.
  return (manifest_->flags & launch::may_lock_memory) && limit_of(RLIMIT_MEMLOCK) - size < room;
}

// A region that ends early would kill the program with SIGBUS, long after we could fall back.
bool ImageMapper::has_sound_regions(const DaemonReply& answer, uint64_t user) const {
  uint32_t pages[launch::max_regions];
  if (answer.reply.region_count > launch::max_regions) return false;
  for (size_t index = 0; index < answer.reply.region_count; ++index) {
    const struct stat status = status_of(answer.descriptors[index]);
    if (status.st_uid != user) return false;
    pages[index] = (status.st_size + page_size - 1) / page_size;
  }
  for (const launch::Mapping& mapping : mappings_) {
    if (mapping.region == launch::anonymous_region ||
        mapping.region - answer.reply.region_count < files_.size())
      continue;
    if (mapping.region >= answer.reply.region_count ||
        mapping.page_offset + mapping.size / page_size > pages[mapping.region])
      return false;
  }
  return true;
}

// Makes either the mappings that start below the end of `occupied`, or the others.
bool ImageMapper::map(const int* sources, AddressRange occupied, bool maps_inside) const {
  const auto is_wanted = [&](size_t index) {
    return (mappings_[index].address < occupied.end) == maps_inside;
  };
  for (size_t index = 0; index < mappings_.size(); ++index) {
    if (!is_wanted(index) || map_one(mappings_[index], sources)) continue;
    while (index-- > 0)
      if (is_wanted(index)) sys(SYS_munmap, mappings_[index].address, mappings_[index].size);
    return false;
  }
  return true;
}

// After a failure the mappings must stay: the kernel may already hold addresses in them.
bool ImageMapper::repeat_calls() {
  for (const launch::Call& call : calls_) {
    const uint64_t* words = call.arguments;
    const long result = sys(static_cast<long>(call.number), words[0], words[1], words[2], words[3]);
    if (call.number == SYS_set_tid_address) thread_id_ = result;
    if (call.number == SYS_rseq)
      has_rseq_ = result == 0;
    else if (result < 0)
      return false;
  }
  return true;
}

// Negative unless the path still leads to the file that was checked with the other inputs.
long ImageMapper::open_file(const launch::MappedFile& file) const {
  uint64_t identity[] = {file.device, file.inode};
  for (const launch::Fixup& fixup : fixups_) {
    const uint64_t offset = fixup.address - (address_of(&file) - address_of(files_.data()));
    if (offset < sizeof identity) identity[offset / 8] = fixup.addend;
  }
  const long descriptor = sys(SYS_open, name_ + file.path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  const struct stat status = status_of(descriptor);
  if (status.st_dev == identity[0] && status.st_ino == identity[1]) return descriptor;
  sys(SYS_close, descriptor);
  return -1;
}

uint64_t ImageMapper::slid(uint64_t word) const {
  return word - manifest_->slid_start < manifest_->slid_size ? word + manifest_->slide : word;
}

void ImageMapper::slide_addresses(const Process& process) {
  if (!(manifest_->flags & launch::has_slid_copy) && has_random_addresses(process))
    manifest_->slide =
        launch::slide_for(fresh_random_word(), manifest_->slid_start, manifest_->slide_step);
  using Word [[gnu::may_alias]] = uint64_t;
  for (Word* word = &manifest_->resume; address_of(word) < address_of(files_.data()); ++word)
    *word = slid(*word);
}

bool ImageMapper::slide_pointers(int region) const {
  constexpr size_t pages_at_once = 32;
  constexpr size_t size = pages_at_once * sizeof(launch::PointerPage);
  auto* const pages = reinterpret_cast<launch::PointerPage*>(allocate(size));
  for (size_t index = 0; index < manifest_->pointer_page_count; ++index) {
    const launch::PointerPage& page = pages[index % pages_at_once];
    if (&page == pages && sys(SYS_pread64, region, pages, size,
                              manifest_->pointer_table_offset + index * sizeof page) <= 0)
      return false;
    launch::slide_pointers(page, slid(page.address), manifest_->slide);
  }
  return true;
}

// `sources` are the descriptors of the regions and the mapped files.
const char* ImageMapper::load_from(const int* sources, AddressRange occupied) {
  if (!map(sources, occupied, false)) return cannot_map;
  if (!repeat_calls()) return "a system call of ld.so's fails in this process";
  if (occupied.end != 0) sys(SYS_munmap, occupied.start, occupied.end - occupied.start);
  if (!map(sources, occupied, true) || !slide_pointers(sources[manifest_->pointer_table_region]))
    fail(failed, {executed_path_, ": ", cannot_map});
  return nullptr;
}

const char* ImageMapper::load(const DaemonReply& answer, const Process& process,
                              AddressRange occupied) {
  if (manifest_->machine && manifest_->machine != launch::machine_signature(process.auxiliary))
    return "this process has another processor or vDSO than the daemon, as under valgrind or qemu";
  if (!has_sound_regions(answer, process.user()))
    return "the cache is damaged, or belongs to another user; omosctl verify checks it";
  slide_addresses(process);
  auto* const sources =
      reinterpret_cast<int*>(allocate((answer.reply.region_count + files_.size()) * sizeof(int)));
  std::memcpy(sources, answer.descriptors, answer.reply.region_count * sizeof(int));
  int* const opened = sources + answer.reply.region_count;
  const char* problem = nullptr;
  for (size_t index = 0; index < files_.size(); ++index) {
    opened[index] = static_cast<int>(open_file(files_[index]));
    if (opened[index] < 0) problem = cannot_map;
  }
  if (!problem) problem = load_from(sources, occupied);
  for (const int descriptor : std::span(opened, files_.size())) sys(SYS_close, descriptor);
  return problem;
}

uint64_t ImageMapper::value_of(const launch::Fixup& fixup, const Process& process) const {
  switch (fixup.source) {
    case launch::Source::constant:
      return 0;
    case launch::Source::stack:
      return address_of(process.stack);
    case launch::Source::environment:
      return address_of(static_cast<const void*>(process.environment));
    case launch::Source::auxiliary:
      return address_of(process.auxiliary);
    case launch::Source::first_argument:
      return address_of(process.arguments[0]);
    case launch::Source::variable:
      return keyed_variable(process, fixup.index);
    case launch::Source::auxiliary_value:
      return process.auxiliary_value(fixup.index);
    case launch::Source::argument_count:
      return process.argument_count;
    case launch::Source::thread_id:
      return thread_id_;
    case launch::Source::canary:
      return random_word(process, 0) & ~uint64_t{0xff};
    case launch::Source::pointer_guard:
      return random_word(process, 1);
    case launch::Source::random:
      return fresh_random_word();
    case launch::Source::rseq_size:
      return has_rseq_ ? fixup.index : 0;
  }
  return 0;
}

void ImageMapper::repair(const Process& process) const {
  for (const launch::Fixup& fixup : fixups_) {
    if (fixup.address < files_.size_bytes()) continue;  // open_file has used it
    const uint64_t value = value_of(fixup, process) + fixup.addend;
    auto* const word = reinterpret_cast<void*>(slid(fixup.address));
    if (fixup.size == 4)
      std::memcpy(word, &value, 4);
    else
      std::memcpy(word, &value, 8);
  }
  const uint64_t guard = random_word(process, 1);
  for (const uint64_t entry : std::span(reinterpret_cast<const uint64_t*>(manifest_->mangled_table),
                                        manifest_->mangled_count)) {
    uint64_t& word = *reinterpret_cast<uint64_t*>(entry & ~launch::malloc_link);
    word = entry & launch::malloc_link ? word ^ (entry >> 12) : mangle_pointer(word, guard);
  }
}

bool ImageMapper::protect(const Process& process) const {
  const size_t count =
      limit_of(RLIMIT_CORE) ? core_ranges_.size() : manifest_->early_core_range_count;
  for (const launch::Protection& range : core_ranges_.first(count)) mark_for_core(range);
  for (const launch::Protection& range : protections_)
    if (sys(SYS_mprotect, range.address, range.size, range.protection) != 0) return false;
  return !(manifest_->flags & launch::executable_stack) ||
         sys(SYS_mprotect, address_of(process.stack) & ~(page_size - 1), page_size,
             PROT_READ | PROT_WRITE | PROT_EXEC | PROT_GROWSDOWN) == 0;
}

}  // namespace omos::bare
