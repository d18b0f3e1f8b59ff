// What ld.so learns about the machine without a system call.
#include <sys/auxv.h>
#include <sys/utsname.h>

#include <algorithm>

#include "base/digest.h"
#include "server/arch/processor.h"
#include "server/capture/initial_stack.h"
#include "server/passes/identity/signs.h"
#include "server/pipeline/build.h"

namespace omos {

// valgrind blanks out the vDSO's entry, and the kernel has no use for AT_IGNORE.
bool runs_under_valgrind() {
  return own_vdso().empty() &&
         std::ranges::count(own_auxiliary_vector(), AT_IGNORE, &Elf64_auxv_t::a_type) != 0;
}

std::string platform_key() {
  utsname system{};
  ::uname(&system);
  return digest_of(fmt::format("{} {} {} {} {} {} {}", system.release, active_security_module(),
                               ::getauxval(AT_HWCAP2), ::getauxval(AT_MINSIGSTKSZ),
                               ::getauxval(AT_CLKTCK), text_of(own_vdso()),
                               arch::processor_features()));
}

}  // namespace omos
