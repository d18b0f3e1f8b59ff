// The table of count-calls. It lies in the program, so that it outlasts any plugin.
#pragma once

#include <stdint.h>

struct Count {
  uint64_t calls;
  struct Count* next;  // in the order of the report
  struct Count* next_in_bucket;
  uint64_t user;  // the last library to use it, counted from 1
  char name[];
};

enum { bucket_count = 4096 };

struct CallCounts {
  struct Count *first, *last;
  uint64_t users;
  char *room, *room_end;  // for further counts
  struct Count* buckets[bucket_count];
};

extern struct CallCounts omos_call_count_table;
