// The audit module for 32-bit programs, which get no image. Their ld.so would complain of the real
// module, and any module makes it size static TLS too early. So this one executes the program again
// without LD_AUDIT, or else declines. It uses no header, since 32-bit ones may not be installed.

enum { call_read = 3, call_open = 5, call_close = 6, call_execve = 11 };
enum { at_base = 7, at_platform = 15, at_execfn = 31 };

static long system_call(long number, long first, const void* second, long third) {
  __asm__ volatile("int $0x80" : "+a"(number) : "b"(first), "c"(second), "d"(third) : "memory");
  return number;
}

static int starts_with(const char* text, const char* start) {
  while (*start != 0 && *text == *start) ++text, ++start;
  return *start == 0;
}

// As job::is_own_module decides.
static int is_own_entry(const char* entry) {
  if (!starts_with(entry, "LD_AUDIT=")) return 0;
  const char* suffix = 0;
  for (; *entry != 0; ++entry) {
    if (*entry == ':') return 0;
    if (starts_with(entry, "/omos/$PLATFORM/libomos-audit.so")) suffix = entry;
  }
  return suffix != 0;
}

static int is_script(const char* path) {
  char magic[3] = {0};
  const long file = system_call(call_open, (long)path, 0, 0);
  system_call(call_read, file, magic, 2);
  system_call(call_close, file, 0, 0);
  return starts_with(magic, "#!");
}

static const char* end_of(const char* text) {
  while (*text++ != 0) continue;
  return text;
}

static const char* auxiliary_value(const char* const* auxiliary, long type) {
  while (auxiliary[0] != 0 && (long)auxiliary[0] != type) auxiliary += 2;
  return auxiliary[1];
}

// As a command, ld.so has dropped its own arguments from the vector. Their strings lie between that
// of AT_PLATFORM and the program's path.
static void repeat_command(int count, const char** arguments, const char** environment,
                           const char* const* auxiliary) {
  const char* const program = auxiliary_value(auxiliary, at_execfn);
  const char* first = end_of(auxiliary_value(auxiliary, at_platform));
  while (*first == 0) ++first;
  int own_count = 0;
  for (const char* text = first; text < program; text = end_of(text)) ++own_count;
  const char* command[own_count + count + 1];
  for (int index = 0; index <= own_count; ++index, first = end_of(first)) command[index] = first;
  for (int index = 1; index <= count; ++index) command[own_count + index] = arguments[index];
  system_call(call_execve, (long)"/proc/self/exe", command, (long)environment);
}

void leave_job(int count, const char** arguments, const char** environment) {
  int size = 0;
  while (environment[size]) ++size;
  const char* kept[size + 1];
  int kept_count = 0;
  for (int index = 0; index < size; ++index)
    if (!is_own_entry(environment[index])) kept[kept_count++] = environment[index];
  kept[kept_count] = 0;
  if (kept_count == size) return;

  const char* const* auxiliary = environment + size + 1;
  if (!auxiliary_value(auxiliary, at_base)) {
    repeat_command(count, arguments, kept, auxiliary);
    return;
  }
  // The kernel has put a script's interpreter in front of its path.
  const char* const path = auxiliary_value(auxiliary, at_execfn);
  if (is_script(path))
    while (*arguments && !(starts_with(*arguments, path) && starts_with(path, *arguments)))
      ++arguments;
  if (*arguments) system_call(call_execve, (long)path, arguments, (long)kept);
}

__attribute__((visibility("default"))) unsigned la_version(void) { return 0; }
