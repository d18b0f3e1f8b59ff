// Reports the counts that count-calls' stubs keep.
#include "call-counts.h"
#include "report.h"

// Nested uses of count-calls write one report, and share this.
__attribute__((weak)) struct CallCounts omos_call_count_table;

static const char* report_name(void) { return "calls."; }

static void clear_counts(void) {
  for (struct Count* each = omos_call_count_table.first; each != NULL; each = each->next)
    each->calls = 0;
}

static void write_report(int fd) {
  static struct Line line;
  for (struct Count* each = omos_call_count_table.first; each != NULL; each = each->next) {
    if (each->calls == 0) continue;
    add_number(&line, each->calls, 10);
    add_text(&line, "\t");
    add_text(&line, each->name);
    write_line(fd, &line);
  }
}
