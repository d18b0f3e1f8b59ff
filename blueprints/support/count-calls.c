// Reports the counters that count-calls' stubs keep.
#include "report.h"

struct Counter {
  uint64_t calls;
  const char* name;
};

// Absent if the pattern matched no function.
extern struct Counter __start_omos_call_counts[] __attribute__((weak));
extern struct Counter __stop_omos_call_counts[] __attribute__((weak));

static const char* report_name(void) { return "calls."; }

static void clear_counts(void) {
  for (struct Counter* each = __start_omos_call_counts; each != __stop_omos_call_counts; ++each)
    each->calls = 0;
}

static void write_report(int fd) {
  static struct Line line;
  for (struct Counter* each = __start_omos_call_counts; each != __stop_omos_call_counts; ++each) {
    if (each->calls == 0) continue;
    add_number(&line, each->calls, 10);
    add_text(&line, "\t");
    add_text(&line, each->name);
    write_line(fd, &line);
  }
}
