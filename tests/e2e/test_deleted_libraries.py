"""ld.so knows a loaded library by its inode, which an image does not keep from being reused."""

import os
import subprocess
import time

from harness import skip

# Opens the library that each line names, and tells its value and whether it is the linked one.
HOST = """#include <dlfcn.h>
#include <stdio.h>
int value(void);
int main(void) {
  char path[4096];
  dprintf(1, "%d\\n", value());
  while (scanf("%4095s", path) == 1) {
    int (*found)(void) = (int (*)(void))dlsym(dlopen(path, RTLD_NOW), "value");
    dprintf(1, "%d %s\\n", found(), found == value ? "linked" : "other");
  }
}"""


def start_host(box):
    library = box.compile("int value(void) { return 1; }", "libvalue.so")
    host = box.start(box.omos, box.compile(HOST, "host", library), stdin=subprocess.PIPE)
    assert host.stdout.readline() == "1\n"
    time.sleep(0.05)  # files are stamped by a coarse clock
    return host, library


def file_with_inode(box, inode):
    for number in range(5000):
        file = box.write(f"new{number}.so", "")
        if file.stat().st_ino == inode:
            return file
    return skip("the file system did not reuse the inode")


def test_a_file_with_a_deleted_librarys_inode_is_another_library(box):
    other = box.compile("int value(void) { return 2; }", "libother.so")
    host, library = start_host(box)
    status = library.stat()
    library.unlink()
    heir = file_with_inode(box, status.st_ino)
    heir.write_bytes(other.read_bytes())
    os.utime(heir, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert host.communicate(f"{heir}\n")[0] == "2 other\n"


def test_a_library_that_is_moved_and_touched_stays_the_same(box):
    host, library = start_host(box)
    moved = library.rename(box.dir / "moved.so")
    moved.touch()
    assert host.communicate(f"{moved}\n")[0] == "1 linked\n"
