"""The hooks in libc that serve /proc/self/exe give what the kernel gives natively."""

SOURCE = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define SHOW(call) (errno = 0, n = (call), printf("%s: %ld %d\n", #call, n, n < 0 ? errno : 0))
// As a string of its own, OMOS would see the name and have the kernel execute the program.
#define EXE strchr((char *volatile){"_exe"}, 'e')
// A program that held the whole path would be executed by the kernel, and need no hook.
static char* exe_in(const char* folder) {
  char *path, *volatile name = EXE;
  asprintf(&path, "%s/%s", folder, name);
  return path;
}
static long inode(int fd) { struct stat s; return fd < 0 || fstat(fd, &s) ? -1 : (long)s.st_ino; }

static void* probe(void* path) {
  char text[4096] = "", *child[] = {"child", "again", 0};
  struct stat s;
  struct statx x;
  long n;
  pid_t pid;
  volatile size_t size = sizeof text;
  SHOW(readlink(path, text, size)); puts(text);
  memset(text, 0, sizeof text);
  SHOW(readlinkat(AT_FDCWD, path, text, 7)); puts(text);
  SHOW(readlink(path, text, size - size));
  puts(realpath(path, 0));
  SHOW(inode(open(path, O_RDONLY)));
  SHOW(inode(openat(AT_FDCWD, path, O_PATH)));
  SHOW(inode(fileno(fopen(path, "r"))));
  SHOW(inode(fileno(fopen(path, "rc"))));
  SHOW(open(path, O_RDONLY | O_NOFOLLOW));
  SHOW(open(path, O_WRONLY) < 0);
  SHOW((stat(path, &s), s.st_ino));
  SHOW((lstat(path, &s), S_ISLNK(s.st_mode)));
  SHOW((statx(AT_FDCWD, path, 0, STATX_INO, &x), x.stx_ino));
  fflush(stdout);
  if (strstr(path, "self") && posix_spawn(&pid, path, 0, 0, child, environ) == 0) wait(0);
  return 0;
}

static void announce(void* text) { puts(text); }
static void* block(void* fifo) {
  pthread_cleanup_push(announce, "cancelled in open");
  open(fifo, O_RDONLY);
  pthread_cleanup_pop(0);
  return 0;
}

int main(int argc, char** argv) {
  char path[64], text[4096] = "", *volatile null = 0;
  pthread_t thread;
  long n;
  if (argc > 1) return puts(argv[0]) < 0;
  probe(exe_in("/proc/self"));
  probe(exe_in("/proc//self/."));
  sprintf(path, exe_in("/proc/%d"), getpid());
  probe(path);
  pthread_create(&thread, 0, probe, exe_in("/proc/thread-self"));
  pthread_join(thread, 0);
  SHOW(readlinkat(open("/proc/self", O_PATH), EXE, text, sizeof text));
  sprintf(path, exe_in("/proc/%d"), getppid());
  SHOW(readlink(path, text, sizeof text));
  SHOW(readlink(EXE, text, sizeof text));
  SHOW(open(null, O_RDONLY));
  SHOW(readlink(exe_in("/proc/self"), null, 9));
  SHOW(open(exe_in("/absent"), O_RDONLY));
  pthread_create(&thread, 0, block, "fifo");
  pthread_cancel(thread);
  pthread_join(thread, 0);
}
"""


def test_every_spelling_and_function_agrees_with_the_kernel(shared_box):
    box = shared_box
    program = box.compile(SOURCE, "probe", "-O1", "-w", "-fexceptions", "-D_FORTIFY_SOURCE=2")
    (box.dir / "exe").symlink_to("elsewhere")
    box.run("mkfifo", "fifo")
    output = box.same_as_native(program).stdout
    assert "kernel executes" not in box.ctl("show", program).stdout
    assert output.count(f"{program}\n") == 8
    assert output.count("child\n") == 3
    assert output.endswith("cancelled in open\n")
