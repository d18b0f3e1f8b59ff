/* The interface between OMOS and a pass that a blueprint names in (pass FILE [ARGS] M).
 *
 * A pass includes this header and defines omos_pass. It links against nothing of OMOS. It is called
 * once, when the image is built, and changes the program's memory as it is after relocation and
 * before the first constructor. Each launch slides the addresses that a pass sees, but for those of
 * an executable that is not a PIE. OMOS slides every address that the pass writes as eight bytes,
 * at any alignment. One that is stored in another form needs (specialize "fixed-addresses" M).
 *
 * No function here returns an error: one that is used wrongly ends the pass and fails the build.
 * What they return stays valid until the pass ends. Any thread may call them.
 */
#ifndef OMOS_PASS_H
#define OMOS_PASS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Changes whenever a structure below does. OMOS refuses a pass that was built for another. */
#define OMOS_PASS_VERSION 1

struct omos_module {
  const char* path;   /* as ld.so opened it */
  const char* soname; /* empty if it has none */
  uint64_t base;      /* added to the addresses in its file, except a split library's data */
  bool is_executable;
};

enum omos_symbol_kind {
  OMOS_SYMBOL_OTHER,
  OMOS_SYMBOL_FUNCTION,
  OMOS_SYMBOL_VARIABLE,
  OMOS_SYMBOL_IFUNC,       /* its address is that of the resolver, which has already run */
  OMOS_SYMBOL_THREAD_LOCAL /* its address is 0 */
};

/* A definition, from the dynamic symbol table or, unless the file is stripped, the full one. */
struct omos_symbol {
  const char* name;
  const char* version; /* empty if it has none */
  uint64_t address;
  uint64_t size;
  enum omos_symbol_kind kind;
  bool is_exported;
};

enum omos_reference_state {
  OMOS_REFERENCE_BOUND,
  OMOS_REFERENCE_LAZY,       /* ld.so binds it at the first call, unless the pass writes it */
  OMOS_REFERENCE_PER_PROCESS /* filled at each launch, so it can be neither read nor written */
};

/* Eight bytes that a relocation fills with an address: a GOT slot, or a pointer in the data. */
struct omos_reference {
  const char* name; /* of the symbol; empty if the relocation names none */
  uint64_t slot;
  uint64_t target; /* what the slot held when the table was first asked for; 0 unless bound */
  enum omos_reference_state state;
};

/* A call or jump that goes through a slot or to its PLT entry. The entry's own jump is one too.
 * Bytes that only may be such an instruction are not listed. */
struct omos_call {
  uint64_t address;
  uint64_t size;
  uint64_t slot;
};

struct omos_image {
  size_t argument_count;
  const char* const* arguments;

  /* The modules of M, without ld.so, in search order. A `module` below is an index into them. */
  size_t module_count;
  const struct omos_module* modules;

  /* Each returns an array, and stores its length in *count. */
  const struct omos_symbol* (*symbols)(size_t module, size_t* count);
  const struct omos_reference* (*references)(size_t module, size_t* count);
  const struct omos_call* (*calls)(size_t module, size_t* count);
  /* The first exported definition in the whole program, even outside M; NULL if there is none. */
  const struct omos_symbol* (*look_up)(const char* name);

  /* The bytes must lie in one segment of a module of M, or in one piece of room of this pass. */
  void (*read)(uint64_t address, void* buffer, size_t size);
  void (*write)(uint64_t address, const void* bytes, size_t size);

  /* Zeroed room, aligned to 16 bytes. The program can run the first kind, and write the second. */
  uint64_t (*allocate_code)(size_t size);
  uint64_t (*allocate_data)(size_t size);

  /* Call this before reading a file: the image is then rebuilt if it changes, appears or goes. */
  void (*depend_on)(const char* absolute_path);
  /* Adds to a count that `omosctl show` reports. The name has letters, digits and underscores. */
  void (*count)(size_t module, const char* name, uint64_t amount);
  /* Ends the pass, and fails the build with this message. */
  void (*fail)(const char* format, ...) __attribute__((noreturn, format(printf, 1, 2)));
};

#ifndef OMOS_PASS_HOST
/* The pass defines this. */
__attribute__((visibility("default"))) void omos_pass(const struct omos_image* image);

/* Including this header is what records the version in the pass's library. */
__attribute__((visibility("default"), weak)) extern const unsigned omos_pass_version;
const unsigned omos_pass_version = OMOS_PASS_VERSION;
#endif

#ifdef __cplusplus
}
#endif

#endif
