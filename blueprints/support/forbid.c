// Ends the program for forbid's stubs. abort itself may be among the forbidden.
#include <signal.h>

#include "output.h"

__attribute__((visibility("hidden"))) void __omos_forbidden(const char* name) {
  struct Line line;
  line.size = 0;
  add_text(&line, "omos: a call of ");
  add_text(&line, name);
  add_text(&line, " is forbidden");
  write_line(2, &line);
  system_call(SYS_tgkill, system_call(SYS_getpid, 0, 0, 0), system_call(SYS_gettid, 0, 0, 0),
              SIGABRT);
  system_call(SYS_exit_group, 128 + SIGABRT, 0, 0);  // the signal is blocked, ignored or caught
}
