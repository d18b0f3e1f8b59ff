// Recognises the code that starts a program: ld.so's entry point, and the constructors and
// destructors that the toolchain's start files add to every library.
#pragma once

#include <optional>

#include "base/address.h"
#include "base/bytes.h"

namespace omos::arch {

// ld.so's entry point calls _dl_start, which loads the program. This gives the offset in `entry` to
// which that call returns, or nothing if the code is otherwise.
std::optional<uint64_t> return_from_dl_start(Bytes entry);

// All that a routine of the start files does that anything else could notice.
struct CrtEffect {
  enum class Kind {
    none,
    calls_slot,      // calls the function in `slot`, unless that is null: __gmon_start__
    calls_finalize,  // gives the library's handle to the function in `slot`: __cxa_finalize
  };
  Kind kind = Kind::none;
  uint64_t slot = 0;  // an offset in the same memory
};

// Nothing unless the code at `offset` is, byte for byte, glibc's _init or _fini, or GCC's
// frame_dummy or __do_global_dtors_aux in a library without transactional clones.
std::optional<CrtEffect> effect_of_crt_routine(Bytes memory, uint64_t offset);

// The offsets in a section of code that such routines fill: _init, or the four of GCC's.
// Empty if there are none.
Range find_start_file_code(Bytes section);

}  // namespace omos::arch
