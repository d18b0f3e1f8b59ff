// Counts allocations by their caller's address, without a lock, and names the callers at exit.
#define _GNU_SOURCE
#include <dlfcn.h>

#include "allocators.h"
#include "report.h"

enum { table_bits = 14, table_size = 1 << table_bits, max_probes = 64 };

struct Site {
  uintptr_t address;
  uint64_t calls;
  uint64_t bytes;
};

// The last entry takes the callers that find no room.
static struct Site sites[table_size + 1];
static struct Site totals[table_size + 1];

static struct Site* site_of(uintptr_t address) {
  const size_t home = address * 0x9e3779b97f4a7c15 >> (64 - table_bits);
  for (size_t probe = 0; probe < max_probes; ++probe) {
    struct Site* site = &sites[(home + probe) % table_size];
    uintptr_t owner = __atomic_load_n(&site->address, __ATOMIC_RELAXED);
    if (owner == 0)
      __atomic_compare_exchange_n(&site->address, &owner, address, 0, __ATOMIC_RELAXED,
                                  __ATOMIC_RELAXED);
    if (owner == 0 || owner == address) return site;
  }
  return &sites[table_size];
}

static int admit(size_t size, void* caller) {
  struct Site* site = site_of((uintptr_t)caller);
  __atomic_add_fetch(&site->calls, 1, __ATOMIC_RELAXED);
  __atomic_add_fetch(&site->bytes, size, __ATOMIC_RELAXED);
  return 1;
}

static const char* report_name(void) { return "allocations."; }

static void clear_counts(void) {
  for (size_t i = 0; i <= table_size; ++i)
    if (sites[i].calls != 0) sites[i] = (struct Site){0};
}

// Adds up the sites in each named function, most calls first. Returns how many totals there are.
static size_t sum_by_function(void) {
  size_t count = 0;
  for (size_t i = 0; i <= table_size; ++i) {
    struct Site site = sites[i];
    if (site.calls == 0) continue;
    Dl_info place;
    if (dladdr((void*)site.address, &place) && place.dli_saddr != NULL)
      site.address = (uintptr_t)place.dli_saddr;
    size_t at = 0;
    while (at < count && totals[at].address != site.address) ++at;
    if (at == count) totals[count++] = (struct Site){0};
    site.calls += totals[at].calls;
    site.bytes += totals[at].bytes;
    for (; at > 0 && totals[at - 1].calls < site.calls; --at) totals[at] = totals[at - 1];
    totals[at] = site;
  }
  return count;
}

static void write_report(int fd) {
  static struct Line line;
  add_text(&line, "calls\tbytes\tmodule\tsymbol");
  write_line(fd, &line);
  const size_t count = sum_by_function();
  for (const struct Site* total = totals; total != totals + count; ++total) {
    Dl_info place;
    if (!dladdr((void*)total->address, &place)) place = (Dl_info){.dli_fname = "?"};
    add_number(&line, total->calls, 10);
    add_text(&line, "\t");
    add_number(&line, total->bytes, 10);
    add_text(&line, "\t");
    add_text(&line, place.dli_fname);
    add_text(&line, "\t");
    add_text(&line, place.dli_sname != NULL ? place.dli_sname : "+0x");
    if (place.dli_sname == NULL) add_number(&line, total->address - (uintptr_t)place.dli_fbase, 16);
    write_line(fd, &line);
  }
}
