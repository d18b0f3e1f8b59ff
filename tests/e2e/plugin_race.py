"""Replaces a plugin again and again under running programs, and looks for a stale result."""

import os
import struct
import subprocess

from plugin_rig import ask, host, learn_plugins, library, only_prelinked_plugins

MARKER = 0x5EED1234
# The version is in the code, in the data, and in what a relocation comes to.
SOURCE = f"""extern char base[]; int in_data = {MARKER}; char *pointer = base + {MARKER};
int value(void) {{ return {MARKER}; }}
int run(void) {{ return value() == in_data && pointer - base == in_data ? in_data : -1; }}"""


def race(box, replacements, learn_every):
    """Only a version that has settled can be prelinked, so every so often one is given the time.
    Returns how many were."""
    library(box, "char base[1];", "libbase.so")
    plugin = library(box, SOURCE, "libplugin.so", "-lbase")
    template = plugin.read_bytes()
    script = (host(box), "open", plugin, "call", "run")
    resident = box.start(box.omos, script[0], stdin=subprocess.PIPE)
    prelinked = 0
    for version in range(1, replacements + 1):
        # Each has the same size and mtime. Odd ones overwrite the file, as cp does.
        target = plugin if version % 2 else plugin.with_name("draft")
        target.write_bytes(template.replace(*(struct.pack("<i", n) for n in (MARKER, version))))
        os.utime(target, (1e9, 1e9))
        target.rename(plugin)
        assert box.launch(*script).stdout == f"ok\n{version}\n"
        if version % learn_every == 0:
            learn_plugins(box, lambda: box.launch(*script))
            with only_prelinked_plugins(box):
                assert box.launch(*script).stdout == f"ok\n{version}\n"
            prelinked += 1
        assert ask(resident, f"open {plugin}") == "ok"
        assert ask(resident, "call run") == str(version)
        assert ask(resident, "close last") == "0"
    return prelinked
