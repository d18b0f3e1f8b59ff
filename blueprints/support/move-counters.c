// Moves the counters of count-calls' stubs into the program's table. The stubs name its hidden
// function, so the stubs of each plugin get an instance of this file. ld.so runs one constructor at
// a time.
#include "call-counts.h"
#include "output.h"

struct Counter {
  uint64_t* calls;  // at first `early_calls`
  const char* name;
  uint64_t early_calls;
};

// Absent if the pattern matched no function.
extern struct Counter __start_omos_call_counts[] __attribute__((weak));
extern struct Counter __stop_omos_call_counts[] __attribute__((weak));

static struct CallCounts* const table = &omos_call_count_table;

static void* allocate(size_t size) {
  enum { chunk_size = 256 << 10 };  // stubs have far shorter names
  size = (size + 7) & ~(size_t)7;
  if ((size_t)(table->room_end - table->room) < size) {
    const long chunk = map_memory(chunk_size);
    if (chunk < 0) {
      struct Line line;
      line.size = 0;
      add_text(&line, "omos: no memory is left to count calls");
      write_line(2, &line);
      system_call(SYS_exit_group, 125, 0, 0);
    }
    table->room = (char*)chunk;
    table->room_end = table->room + chunk_size;
  }
  table->room += size;
  return table->room - size;
}

static int is_same(const char* one, const char* other) {
  while (*one != '\0' && *one == *other) ++one, ++other;
  return *one == *other;
}

// Libraries share the count of a name. Nested stubs in one library count the same calls, and do
// not.
static struct Count* count_for(const char* name) {
  size_t length = 0;
  size_t hash = 0;
  for (; name[length] != '\0'; ++length) hash = hash * 33 + (unsigned char)name[length];
  struct Count** place = &table->buckets[hash % bucket_count];
  for (; *place != NULL; place = &(*place)->next_in_bucket)
    if ((*place)->user != table->users && is_same((*place)->name, name)) return *place;

  struct Count* count = *place = allocate(sizeof *count + length + 1);
  for (size_t i = 0; name[i] != '\0'; ++i) count->name[i] = name[i];
  __atomic_store_n(table->last ? &table->last->next : &table->first, count, __ATOMIC_RELEASE);
  return table->last = count;
}

__attribute__((constructor, visibility("hidden"))) void __omos_move_counters(void) {
  ++table->users;
  for (struct Counter* each = __start_omos_call_counts; each != __stop_omos_call_counts; ++each) {
    if (each->calls != &each->early_calls) continue;
    struct Count* count = count_for(each->name);
    count->user = table->users;
    __atomic_store_n(&each->calls, &count->calls, __ATOMIC_SEQ_CST);
    __atomic_add_fetch(&count->calls, each->early_calls, __ATOMIC_RELAXED);
  }
}
