// The manifest: all that the loader needs to turn region descriptors into a running program.
//
// Layout: Manifest, Mapping[mapping_count], Protection[protection_count], Call[call_count],
// strings[strings_size], Fixup[fixup_count]. Fixups come last so that the daemon can add some.
#pragma once

#include <cstdint>

namespace omos::launch {

constexpr uint32_t max_regions = 250;

enum ManifestFlag : uint32_t {
  executable_stack = 1,  // the loader makes the stack executable
  // No image: the first string lists programs, between spaces. The loader picks one and asks again.
  program_list = 2,
  assumes_unset = 4,  // the strings name such variables
  // The program could tell that the kernel executed the loader, or the kernel may have a rule for
  // its file. So the loader executes that file, and the audit module maps the image.
  needs_kernel_exec = 8,
  may_lock_memory = 16,  // a module imports mlockall
};

struct Manifest {
  uint32_t flags;
  uint32_t mapping_count;
  uint32_t protection_count;
  uint32_t call_count;
  // Two NUL-terminated strings, padded to 8 bytes: argv[0], and the path for AT_EXECFN, whose last
  // part is the process's name. An empty one stands for the script as the caller named it.
  // After them, up to an empty string, come the names of variables that the image assumes unset.
  uint32_t strings_size;
  uint32_t fixup_count;
  // The loader jumps to `resume` with %rsp at argc, %rax = entry and %rdx = 0.
  uint64_t resume;
  uint64_t entry;                 // AT_ENTRY
  uint64_t program_headers;       // AT_PHDR
  uint64_t program_header_count;  // AT_PHNUM
  uint64_t interpreter_base;      // AT_BASE
  uint64_t runtime_state;         // writable words that the loader shares with libc's hooks, or 0
  // A table, in the image, of the addresses of words that hold plain pointers. After the fixups the
  // loader mangles each as glibc does: rol(word ^ pointer guard, 17).
  uint64_t mangled_table;
  uint64_t mangled_count;
  uint64_t native_size;  // the address space that the modules take under ld.so
};

constexpr uint16_t anonymous_region = 0xffff;

enum MappingFlag : uint8_t {
  huge = 1,     // madvise(MADV_HUGEPAGE) follows
  overlay = 2,  // replaces part of an earlier mapping: MAP_FIXED, not MAP_FIXED_NOREPLACE
  copied = 4,   // no mapping: the bytes are read into an earlier one
};

// Always MAP_PRIVATE.
struct Mapping {
  uint64_t address;
  uint64_t size;
  uint32_t page_offset;  // in the region, in 4 KiB pages
  uint16_t region;       // index into the reply's descriptors
  uint8_t protection;
  uint8_t flags;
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
