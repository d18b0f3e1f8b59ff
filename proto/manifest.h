// The manifest: all that the loader needs to turn region descriptors into a running program.
//
// Layout: Manifest, Mapping[mapping_count], Protection[protection_count],
// Protection[core_range_count], Call[call_count], MappedFile[file_count], strings[strings_size],
// Fixup[fixup_count]. Fixups come last so that the daemon can add some.
#pragma once

#include <elf.h>

#include <cstdint>

namespace omos::launch {

constexpr uint32_t max_regions = 250;
constexpr uint32_t max_mapped_files = 250;

enum ManifestFlag : uint32_t {
  executable_stack = 1,  // the loader makes the stack executable
  // No image: the first string lists programs, between spaces. The loader picks one and asks again.
  program_list = 2,
  assumes_unset = 4,  // the strings name such variables
  // The program could tell that the kernel executed the loader, or the kernel may have a rule for
  // its file. So the loader executes that file, and the audit module maps the image.
  needs_kernel_exec = 8,
  may_lock_memory = 16,  // a module may call mlockall
  has_slid_copy = 32,    // the last region is one, and `slide` says by how much
  opens_plugins = 64,    // it may ask the daemon about them, and so needs its RuntimeState
};

// The top byte of the flags holds the floating-point exceptions that early constructors raised.
constexpr unsigned floating_point_shift = 24;

struct Manifest {
  uint32_t flags;
  uint32_t mapping_count;
  uint32_t protection_count;
  // The kernel puts a private mapping of a file into a core only if it was written. So where a core
  // is allowed, the loader writes to each of these ranges, which is mapped with the protection that
  // it names.
  uint32_t core_range_count;
  uint32_t early_core_range_count;  // the first so many, also where a core is not allowed yet
  uint32_t call_count;
  uint32_t file_count;
  uint32_t original_header_count;  // see original_headers
  // Two NUL-terminated strings, padded to 8 bytes: argv[0], and the path for AT_EXECFN, whose last
  // part is the process's name. An empty one stands for the script as the caller named it.
  // After them, up to an empty string, come the names of variables that the image assumes unset.
  // Last come the paths of the mapped files.
  uint32_t strings_size;
  uint32_t fixup_count;
  // The pointers that the loader must slide: a table of PointerPage (proto/slide.h) in a region.
  uint32_t pointer_page_count;
  uint32_t pointer_table_region;
  uint64_t pointer_table_offset;
  uint64_t native_size;  // the address space that the modules take under ld.so
  uint64_t machine;      // what machine_signature gave in the build; 0 if any machine will do
  // All addresses in the manifest are those of the build. Those in this range slide, by a multiple
  // of the step. It is empty for fixed addresses, and leaves out an executable that is not a PIE.
  uint64_t slide;
  uint64_t slide_step;
  uint64_t slid_start;
  uint64_t slid_size;
  // From here up to the mapped files, a word is an address if its value lies in that range.
  // The loader jumps to `resume` with %rsp at argc, %rax = entry and %rdx = 0.
  uint64_t resume;
  uint64_t entry;                 // AT_ENTRY
  uint64_t program_headers;       // AT_PHDR
  uint64_t program_header_count;  // AT_PHNUM
  uint64_t interpreter_base;      // AT_BASE
  uint64_t runtime_state;         // writable words that the loader shares with libc's hooks, or 0
  // A table, in the image, of the addresses of words that hold plain pointers. After the fixups the
  // loader mangles each as glibc does: rol(word ^ pointer guard, 17), but see `malloc_link`.
  uint64_t mangled_table;
  uint64_t mangled_count;
  // AT_PHDR for the kernel's copy of the auxiliary vector, which debuggers read. A view has moved
  // its program headers, and gdb expects those of the original file.
  uint64_t original_headers;
};

// Added to an entry of the mangled table for a link in malloc's lists: word ^ (address >> 12).
constexpr uint64_t malloc_link = 1;

// Sums up what the kernel tells a process about the processor and about itself. It differs under an
// emulator such as valgrind or qemu, and unlike cpuid it needs no trap in a virtual machine.
inline uint64_t machine_signature(const Elf64_auxv_t* entry) {
  // 27 and 28 are the size and alignment of rseq's area.
  constexpr uint64_t types = 1L << AT_PAGESZ | 1L << AT_HWCAP | 1L << AT_CLKTCK | 1L << AT_HWCAP2 |
                             1L << 27 | 1L << 28 | 1L << AT_SYSINFO_EHDR | 1L << AT_MINSIGSTKSZ;
  uint64_t signature = 1;
  for (; entry->a_type != AT_NULL; ++entry) {
    if (entry->a_type >= 64 || (types >> entry->a_type & 1) == 0) continue;
    uint64_t value = entry->a_un.a_val;
    // The vDSO's address varies. The place of its section headers stands for its size.
    if (entry->a_type == AT_SYSINFO_EHDR && value != 0)
      value = reinterpret_cast<const Elf64_Ehdr*>(value)->e_shoff;
    signature = signature * 1'000'003 + value;
  }
  return signature;
}

constexpr uint16_t anonymous_region = 0xffff;

enum MappingFlag : uint8_t {
  huge = 1,       // madvise(MADV_HUGEPAGE) follows
  overlay = 2,    // replaces part of an earlier mapping: MAP_FIXED, not MAP_FIXED_NOREPLACE
  copied = 4,     // no mapping: the bytes are read into an earlier one
  populated = 8,  // MAP_POPULATE, since its pages are about to be written
};

// Always MAP_PRIVATE.
struct Mapping {
  uint64_t address;
  uint64_t size;
  uint32_t page_offset;  // in the region, in 4 KiB pages
  uint16_t region;       // index into the reply's regions, followed by the mapped files
  uint8_t protection;
  uint8_t flags;
};

// A file that mappings take their pages from, in place of a region. It must be an input of the
// image. If it is replaced by one with the same content, the daemon corrects the first two words as
// it does ld.so's copies of them: by fixups, whose address is here the offset in the table of
// files.
struct MappedFile {
  uint64_t device;
  uint64_t inode;
  uint64_t path;  // an offset in the strings
};

// An mprotect, after the fixups.
struct Protection {
  uint64_t address;
  uint64_t size;
  uint64_t protection;
};

// A system call of ld.so's that each process must repeat, before the fixups. Any failure but that
// of rseq abandons the image.
struct Call {
  uint64_t number;
  uint64_t arguments[4];
};

// What a word of one process holds: this value plus the fixup's addend.
enum class Source : uint8_t {
  constant,         // 0
  stack,            // the address of argc
  environment,      // the address of envp[0]
  auxiliary,        // the address of the auxiliary vector
  first_argument,   // argv[0]
  variable,         // the address of the request's `index`th variable, at its name
  auxiliary_value,  // the value of auxiliary entry `index`, such as AT_SYSINFO_EHDR
  argument_count,   // argc
  thread_id,        // what set_tid_address returned
  canary,           // AT_RANDOM's first word, low byte cleared
  pointer_guard,    // AT_RANDOM's second word
  random,           // fresh from getrandom
  rseq_size,        // `index`, or 0 if rseq's registration has failed
};

struct Fixup {
  uint64_t address;
  int64_t addend;
  Source source;
  uint8_t size;  // 4 or 8
  uint16_t index;
  uint32_t reserved;
};

}  // namespace omos::launch
