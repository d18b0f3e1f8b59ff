"""Gets a program's plugins prelinked, and makes sure that they are used."""

import contextlib

from daemon_rig import await_builds


def learn_plugins(box, run):
    """Calls `run` until it leaves ld.so no plugin, or four times. A new file takes two."""
    for _ in range(4):
        misses = box.ctl_json("stats")["plugin_misses"]
        run()
        await_builds(box)
        if box.ctl_json("stats")["plugin_misses"] == misses:
            return


@contextlib.contextmanager
def only_prelinked_plugins(box):
    """Asserts that the block's programs get a set of plugins, and report none as left to ld.so."""
    before = box.ctl_json("stats")
    yield
    after = box.ctl_json("stats")
    assert after["plugin_hits"] > before["plugin_hits"]
    assert after["plugin_misses"] == before["plugin_misses"]


def plugins_of(box, file, **options):
    """What `show` says of each, by the file's name."""
    listed = box.ctl_json("show", file, **options)["plugins"]
    return {plugin["path"].rpartition("/")[2]: plugin for plugin in listed}


def same_when_prelinked(box, program, *arguments, left=(), **options):
    """Asserts the native result, before the plugins are learned and after. All but those `left`
    must be prelinked by then. Returns what was printed."""
    box.same_as_native(program, *arguments, **options)
    learn_plugins(box, lambda: box.launch(program, *arguments, **options))
    plugins = plugins_of(box, program, env=options.get("env"))
    assert {name for name, plugin in plugins.items() if not plugin["prelinked"]} == set(left)
    with only_prelinked_plugins(box):
        return box.same_as_native(program, *arguments, **options).stdout


def library(box, source, name, *flags, **options):
    """A library that finds the ones that it needs beside itself."""
    beside = (f"-Wl,-soname,{name.rpartition('/')[2]}", "-Wl,-rpath,$ORIGIN", "-L.")
    return box.compile(source, name, *beside, "-Wl,--no-as-needed", *flags, **options)


# Obeys commands from its arguments, or else from its input, and answers each with one line. NAME is
# sought in the library that was opened last; `use` makes an earlier one the last again.
HOST = r"""#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
static void *handles[256], *handle;
static int count;
int from_host(void) { return 1000; }
static void opened(void *result) {
  if (result) handle = handles[count++ % 256] = result;
  puts(result ? "ok" : dlerror());
}
static void call(int (*function)(void)) {
  if (function) printf("%d\n", function()); else puts("absent");
}
static int list(struct dl_phdr_info *module, size_t size, void *part) {
  if (strstr(module->dlpi_name, part)) printf("%s ", module->dlpi_name);
  return 0;
}
// Importing it would make this a program that may patch its plugins.
static void list_modules(const char *part) {
  ((__typeof__(&dl_iterate_phdr))dlsym(RTLD_DEFAULT, "dl_iterate_phdr"))(list, (void *)part);
}
static void list_descriptors(void) {
  DIR *folder = opendir("/proc/self/fd");
  for (struct dirent *entry; (entry = readdir(folder));) printf("%s ", entry->d_name);
  closedir(folder);
}
// Kills the process for any call that neither dlopen nor this program needs. ld.so needs pread for
// some files only.
static int confine(int may_pread) {
#define ALLOW(name) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##name, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      ALLOW(openat), ALLOW(read), ALLOW(write), ALLOW(close), ALLOW(fstat), ALLOW(newfstatat),
      ALLOW(mmap), ALLOW(mprotect), ALLOW(munmap), ALLOW(brk), ALLOW(getcwd),
      BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_pread64, !may_pread, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
      ALLOW(getrandom), ALLOW(exit_group), BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS)};
  struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  if (geteuid() != 0) prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) &&
         (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
}
static void obey(const char *verb, const char *word) {
#define IS(name) !strcmp(verb, name)
  if (IS("open")) opened(dlopen(word, RTLD_NOW));
  else if (IS("lazy")) opened(dlopen(word, RTLD_LAZY));
  else if (IS("global")) opened(dlopen(word, RTLD_NOW | RTLD_GLOBAL));
  else if (IS("lazy-global")) opened(dlopen(word, RTLD_LAZY | RTLD_GLOBAL));
  else if (IS("deep")) opened(dlopen(word, RTLD_NOW | RTLD_DEEPBIND));
  else if (IS("lazy-deep")) opened(dlopen(word, RTLD_LAZY | RTLD_DEEPBIND));
  else if (IS("apart")) opened(dlmopen(LM_ID_NEWLM, word, RTLD_NOW));
  else if (IS("use")) handle = handles[atoi(word)], puts("ok");
  else if (IS("close")) printf("%d\n", dlclose(strcmp(word, "last") ? handles[atoi(word)] : handle));
  else if (IS("call")) call(dlsym(handle, word));
  else if (IS("default")) call(dlsym(RTLD_DEFAULT, word));
  else if (IS("address")) printf("%p\n", dlsym(handle, word));
  else if (IS("list")) list_modules(word), puts("");
  else if (IS("descriptors")) list_descriptors(), puts("");
  else if (IS("confine")) printf("%d\n", confine(!strcmp(word, "pread")));
  else if (IS("drop")) printf("%d\n", prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
  else if (IS("loaded")) {
    void *found = dlopen(word, RTLD_NOW | RTLD_NOLOAD);
    puts(found ? "loaded" : "not loaded");
    if (found) dlclose(found);
  } else if (IS("fork")) {
    if (fork() != 0) wait(0), exit(0);
    puts("child");
  } else abort();
}
int main(int argc, char **argv) {
  char verb[32], word[512];
  setlinebuf(stdout);
  for (int next = 1; next + 1 < argc; next += 2) obey(argv[next], argv[next + 1]);
  while (argc == 1 && scanf("%31s %511s", verb, word) == 2) obey(verb, word);
}"""


def host(box, *flags, name="host"):
    return box.compile(HOST, name, "-rdynamic", *flags)


def ask(process, line):
    """One command to a host that reads its input."""
    print(line, file=process.stdin, flush=True)
    return process.stdout.readline().rstrip("\n")
