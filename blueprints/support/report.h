// Has each process write one report as it ends, in $OMOS_REPORT_DIR or else where it started. The
// including file defines the three things that are declared first.
#pragma once

#include <fcntl.h>

#include "output.h"

static const char* report_name(void);
static void write_report(int fd);
static void clear_counts(void);

int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                      void* owner);
_Noreturn void __real__exit(int status);

static char report_folder[4096] = ".";
static char chosen_folder[4096] = ".";  // as seen from report_folder
static long counting_process;           // 0 once it has reported

static void begin_child(void) {
  counting_process = system_call(SYS_getpid, 0, 0, 0);
  clear_counts();
}

static void choose_folder(const char* variable) {
  for (const char* prefix = "OMOS_REPORT_DIR="; *prefix != '\0'; ++prefix)
    if (*variable++ != *prefix) return;
  for (size_t i = 0; variable[i] != '\0' && i < sizeof chosen_folder - 1; ++i)
    chosen_folder[i] = variable[i];
}

__attribute__((constructor)) static void begin_process(int argc, char** argv, char** variables) {
  (void)argc, (void)argv;
  counting_process = system_call(SYS_getpid, 0, 0, 0);
  system_call(SYS_getcwd, (long)report_folder, sizeof report_folder, 0);
  for (; *variables != NULL; ++variables) choose_folder(*variables);
  __register_atfork(NULL, NULL, begin_child, NULL);
}

__attribute__((destructor)) static void end_process(void) {
  // A child of vfork shares its parent's counts, and leaves them to it.
  long process = system_call(SYS_getpid, 0, 0, 0);
  if (!__atomic_compare_exchange_n(&counting_process, &process, 0, 0, __ATOMIC_SEQ_CST,
                                   __ATOMIC_SEQ_CST))
    return;
  static struct Line path;
  path.size = 0;
  if (chosen_folder[0] != '/') add_text(&path, report_folder);
  add_text(&path, "/");
  add_text(&path, chosen_folder);
  add_text(&path, "/");
  add_text(&path, report_name());
  add_number(&path, process, 10);
  add_text(&path, ".txt");
  if (path.size == sizeof path.text - 1) {  // cut short, it would name another file
    path.size = 0;
    add_text(&path, "omos cannot write a report to so long a path; set OMOS_REPORT_DIR");
    write_line(2, &path);
    return;
  }
  path.text[path.size] = '\0';
  const long fd =
      system_call(SYS_open, (long)path.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (fd < 0) {
    add_text(&path, ": omos cannot write this report");
    write_line(2, &path);
    return;
  }
  write_report((int)fd);
  system_call(SYS_close, fd, 0, 0);
}

_Noreturn void _exit(int status) {
  end_process();
  __real__exit(status);
}

_Noreturn void _Exit(int status) {
  end_process();
  __real__exit(status);
}
