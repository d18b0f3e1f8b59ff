"""Replaces a library again and again while launches go on, and looks for a stale result."""

import os
import struct
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

MARKER = 0x5EED1234

PROGRAM = """
#include <stdio.h>
int version(void);
int main() {
  do printf("%d\\n", version()), fflush(stdout);
  while (getchar() != EOF);
}
"""


class Race:
    def __init__(self, box):
        self.box = box
        self.library = box.compile(f"int version(void) {{ return {MARKER}; }}", "libversion.so")
        self.template = self.library.read_bytes()
        assert self.template.count(struct.pack("<i", MARKER)) == 1
        self.program = box.compile(PROGRAM, "program", self.library)
        self.begun = self.finished = 0
        self.over = threading.Event()

    def replace(self, version):
        """Every version has the same size and mtime. Odd ones overwrite the file, as cp does."""
        self.begun = version
        target = self.library if version % 2 else self.library.with_name("draft")
        target.write_bytes(
            self.template.replace(*(struct.pack("<i", n) for n in (MARKER, version)))
        )
        os.utime(target, (1e9, 1e9))
        target.rename(self.library)
        self.finished = version

    def launch_meanwhile(self):
        """These may fall back. One that meets a half-written file may fail, as it would natively."""
        launches = 0
        while not self.over.is_set():
            oldest = self.finished
            result = self.box.launch(self.program, status=None, env={"OMOS_STRICT": None})
            overwritten = any(version % 2 for version in range(oldest + 1, self.begun + 1))
            if result.returncode == 0 and result.stdout:
                assert int(result.stdout) >= oldest, f"saw {result.stdout} after version {oldest}"
            else:
                assert overwritten, f"status {result.returncode}: {result.stderr}"
            launches += 1
            time.sleep(0.005)
        return launches

    def run(self, replacements):
        """Returns the number of launches that were checked."""
        self.replace(1)
        resident = self.box.start(self.box.omos, self.program, stdin=subprocess.PIPE)
        assert resident.stdout.readline() == "1\n"
        with ThreadPoolExecutor(1) as pool:
            meanwhile = pool.submit(self.launch_meanwhile)
            try:
                for version in range(2, replacements + 2):
                    self.replace(version)
                    # Strict, so that the next replacement always has an image to make stale.
                    seen = self.box.launch(self.program).stdout
                    assert seen == f"{version}\n", f"saw {seen} after version {version}"
                    print(file=resident.stdin, flush=True)
                    assert resident.stdout.readline() == "1\n", "the running process was disturbed"
            finally:
                self.over.set()
        return replacements + meanwhile.result()
