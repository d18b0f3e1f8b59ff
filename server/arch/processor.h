// What a process can learn from the processor without a system call.
#pragma once

#include <string>

#include "base/bytes.h"

namespace omos::arch {

// The vendor, model and features, as bytes to compare. They are the same on each of a machine's
// CPUs.
std::string processor_features();

// Makes the calling thread fault when it reads the processor's timer.
void forbid_timer_reads();
// The size of the instruction that `code` starts with, if that reads the timer; otherwise 0.
size_t timer_read_size(Bytes code);

}  // namespace omos::arch
