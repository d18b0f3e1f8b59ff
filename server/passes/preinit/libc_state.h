// State in libc that one library's constructor can change for another's.
#pragma once

#include <string>
#include <vector>

#include "base/text.h"
#include "server/elf/elf_module.h"

namespace omos {

// The functions of libc whose results may depend on whether this module's code has run.
inline std::vector<std::string> libc_readers_affected_by(const ElfModule& module) {
  struct State {
    std::string_view writers;
    std::string_view readers;
  };
  static constexpr State states[] = {
      {" setenv putenv unsetenv clearenv ", "getenv"},
      {" __register_atfork pthread_atfork ", "__register_atfork"},
      {" setlocale ",
       "setlocale nl_langinfo localeconv __ctype_get_mb_cur_max __ctype_b_loc __ctype_tolower_loc "
       "__ctype_toupper_loc mbrtowc wcrtomb mbsrtowcs wcsrtombs strcoll strtod strtof dcgettext"},
      {" srand srandom rand random ", "srandom random"},
  };
  std::vector<std::string> readers;
  for (const DynamicSymbol& symbol : module.imports()) {
    for (const State& state : states)
      if (state.writers.find(" " + symbol.name + " ") != std::string_view::npos)
        for (std::string& reader : split(state.readers, " ")) readers.push_back(std::move(reader));
  }
  return readers;
}

}  // namespace omos
