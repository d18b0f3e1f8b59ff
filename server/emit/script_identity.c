// Linked into a program that runs from a linked file, so that it finds its blueprint where it would
// from an image: behind /proc/self/exe, and as AT_EXECFN. Programs look for their data beside that.
// Opening or executing the link still gives the linked file, which is the running code.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <sys/types.h>

// linked_program.cc writes the blueprint's path over this mark.
__attribute__((visibility("hidden"))) char omos_blueprint_path[PATH_MAX] = "@blueprint@";

// The program may define any function of libc's, so this file uses none but dlsym.
static size_t length_of(const char* text) {
  size_t size = 0;
  while (text[size] != '\0') ++size;
  return size;
}

// Returns 0 for an error, and leaves errno alone.
static size_t read_link(int folder, const char* link, char text[PATH_MAX]) {
  long size = SYS_readlinkat;
  register long room __asm__("r10") = PATH_MAX;
  __asm__ volatile("syscall"
                   : "+a"(size)
                   : "D"((long)folder), "S"(link), "d"(text), "r"(room)
                   : "rcx", "r11", "memory");
  return size > 0 ? (size_t)size : 0;
}

static char own_path[PATH_MAX];
static size_t own_size;

// The file is deleted when its daemon exits.
static int is_own_path(const char* text, size_t size) {
  static const char deleted[] = " (deleted)";
  if (size != own_size && size != own_size + sizeof deleted - 1) return 0;
  for (size_t at = 0; at < size; ++at)
    if (text[at] != (at < own_size ? own_path[at] : deleted[at - own_size])) return 0;
  return size != 0;
}

static size_t copy_blueprint_path(char* buffer, size_t room) {
  size_t size = 0;
  for (; size < room && omos_blueprint_path[size] != '\0'; ++size)
    buffer[size] = omos_blueprint_path[size];
  return size;
}

__attribute__((noinline)) static int leads_to_own_path(int folder, const char* link) {
  char text[PATH_MAX];
  return is_own_path(text, read_link(folder, link, text));
}

// Any other link costs no system call, and no room on the stack.
static int is_own_link(int folder, const char* link, size_t room) {
  if (link == NULL) return 0;
  const char* end = link + length_of(link);
  return room != 0 && end - link >= 3 && end[-3] == 'e' && end[-2] == 'x' && end[-1] == 'e' &&
         leads_to_own_path(folder, link);
}

static struct {
  ssize_t (*readlink)(const char*, char*, size_t);
  ssize_t (*readlinkat)(int, const char*, char*, size_t);
  ssize_t (*readlink_chk)(const char*, char*, size_t, size_t);
  ssize_t (*readlinkat_chk)(int, const char*, char*, size_t, size_t);
  char* (*realpath)(const char*, char*);
  char* (*realpath_chk)(const char*, char*, size_t);
} next;

static const char* path_to_resolve(const char* path) {
  return is_own_link(AT_FDCWD, path, PATH_MAX) ? omos_blueprint_path : path;
}

// It comes before every constructor, but a sanitizer's start-up may come first.
static void look_up(void) {
  if (next.readlink != NULL) return;
  own_size = read_link(AT_FDCWD, "/proc/self/exe", own_path);
  next.readlinkat = dlsym(RTLD_NEXT, "readlinkat");
  next.readlink_chk = dlsym(RTLD_NEXT, "__readlink_chk");
  next.readlinkat_chk = dlsym(RTLD_NEXT, "__readlinkat_chk");
  next.realpath = dlsym(RTLD_NEXT, "realpath");
  next.realpath_chk = dlsym(RTLD_NEXT, "__realpath_chk");
  next.readlink = dlsym(RTLD_NEXT, "readlink");
}

static void start(int count, char** arguments, char** environment) {
  (void)count;
  (void)arguments;
  look_up();
  while (*environment != NULL) ++environment;
  // ld.so may have taken variables out, which leaves further null pointers.
  while (*environment == NULL) ++environment;
  for (Elf64_auxv_t* entry = (Elf64_auxv_t*)environment; entry->a_type != AT_NULL; ++entry)
    if (entry->a_type == AT_EXECFN) entry->a_un.a_val = (Elf64_Addr)omos_blueprint_path;
}
__attribute__((used, section(".preinit_array"))) static void (*const start_entry)(int, char**,
                                                                                  char**) = start;

// These yield to the program's own.
#define WEAK __attribute__((weak))

WEAK ssize_t readlink(const char* link, char* buffer, size_t room) {
  look_up();
  return is_own_link(AT_FDCWD, link, room) ? (ssize_t)copy_blueprint_path(buffer, room)
                                           : next.readlink(link, buffer, room);
}

WEAK ssize_t readlinkat(int folder, const char* link, char* buffer, size_t room) {
  look_up();
  return is_own_link(folder, link, room) ? (ssize_t)copy_blueprint_path(buffer, room)
                                         : next.readlinkat(folder, link, buffer, room);
}

WEAK ssize_t __readlink_chk(const char* link, char* buffer, size_t room, size_t size) {
  look_up();
  return room <= size && is_own_link(AT_FDCWD, link, room)
             ? (ssize_t)copy_blueprint_path(buffer, room)
             : next.readlink_chk(link, buffer, room, size);
}

WEAK ssize_t __readlinkat_chk(int folder, const char* link, char* buffer, size_t room,
                              size_t size) {
  look_up();
  return room <= size && is_own_link(folder, link, room)
             ? (ssize_t)copy_blueprint_path(buffer, room)
             : next.readlinkat_chk(folder, link, buffer, room, size);
}

WEAK char* realpath(const char* path, char* buffer) {
  look_up();
  return next.realpath(path_to_resolve(path), buffer);
}

WEAK char* __realpath_chk(const char* path, char* buffer, size_t size) {
  look_up();
  return next.realpath_chk(path_to_resolve(path), buffer, size);
}

WEAK char* canonicalize_file_name(const char* path) {
  look_up();
  return next.realpath(path_to_resolve(path), NULL);
}
