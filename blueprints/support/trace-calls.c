// Prints one line for trace-calls' stubs, and leaves every register as it was.
#include "output.h"

__attribute__((visibility("hidden"), no_caller_saved_registers)) void __omos_trace(
    const char* name) {
  struct Line line;
  line.size = 0;
  add_text(&line, "[");
  add_number(&line, system_call(SYS_gettid, 0, 0, 0), 10);
  add_text(&line, "] ");
  add_text(&line, name);
  write_line(2, &line);
}
