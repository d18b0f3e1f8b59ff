// The audit module for 32-bit programs, which get no image. Their ld.so would complain of the real
// module, and any module makes it size static TLS too early. So this one executes the program again
// without LD_AUDIT, or else declines. It uses no header, since 32-bit ones may not be installed.

enum { call_read = 3, call_open = 5, call_close = 6, call_execve = 11, call_readlink = 85 };
enum { at_base = 7, at_platform = 15, at_execfn = 31 };

static long system_call(long number, long first, long second, long third) {
  __asm__ volatile("int $0x80" : "+a"(number) : "b"(first), "c"(second), "d"(third) : "memory");
  return number;
}

static int starts_with(const char* text, const char* start) {
  while (*start != 0 && *text == *start) ++text, ++start;
  return *start == 0;
}

static int equals(const char* one, const char* other) {
  return starts_with(one, other) && starts_with(other, one);
}

// As job::is_own_audit_entry decides.
static int is_own_entry(const char* entry) {
  if (!starts_with(entry, "LD_AUDIT=")) return 0;
  for (; *entry != 0 && *entry != ':'; ++entry)
    if (equals(entry, "/omos/$PLATFORM/libomos-audit.so")) return 1;
  return 0;
}

// valgrind and qemu answer for the one link, and leave the other to the kernel. Executing the
// program again would escape them.
static int is_emulated(void) {
  static char own[256];
  static char kernels[sizeof own];
  system_call(call_readlink, (long)"/proc/self/exe", (long)own, sizeof own - 1);
  system_call(call_readlink, (long)"/proc/thread-self/exe", (long)kernels, sizeof own - 1);
  return !equals(own, kernels);
}

static int is_script(const char* path) {
  char magic[3] = {0};
  const long file = system_call(call_open, (long)path, 0, 0);
  system_call(call_read, file, (long)magic, 2);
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
  system_call(call_execve, (long)"/proc/self/exe", (long)command, (long)environment);
}

void leave_job(int count, const char** arguments, const char** environment) {
  int size = 0;
  while (environment[size]) ++size;
  const char* kept[size + 1];
  int kept_count = 0;
  for (int index = 0; index < size; ++index)
    if (!is_own_entry(environment[index])) kept[kept_count++] = environment[index];
  kept[kept_count] = 0;
  if (kept_count == size || is_emulated()) return;

  const char* const* auxiliary = environment + size + 1;
  if (!auxiliary_value(auxiliary, at_base)) {
    repeat_command(count, arguments, kept, auxiliary);
    return;
  }
  // The kernel has put a script's interpreter in front of its path.
  const char* const path = auxiliary_value(auxiliary, at_execfn);
  if (is_script(path))
    while (*arguments && !equals(*arguments, path)) ++arguments;
  if (*arguments) system_call(call_execve, (long)path, (long)arguments, (long)kept);
}

__attribute__((visibility("default"))) unsigned la_version(unsigned version) {
  return version > 1 ? 0 : version;  // as in main.cc
}
