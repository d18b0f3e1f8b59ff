// What ld.so learns about the machine without a system call.
#include <sys/auxv.h>
#include <sys/rseq.h>
#include <sys/utsname.h>

#include "base/digest.h"
#include "server/arch/processor.h"
#include "server/capture/initial_stack.h"
#include "server/pipeline/build.h"

namespace omos {

std::string platform_key() {
  utsname system{};
  ::uname(&system);
  return digest_of(fmt::format("{} {} {} {} {} {} {}", system.release, ::getauxval(AT_HWCAP2),
                               ::getauxval(AT_MINSIGSTKSZ), ::getauxval(AT_CLKTCK), __rseq_size,
                               text_of(own_vdso()), arch::processor_features()));
}

}  // namespace omos
