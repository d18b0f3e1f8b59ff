"""The counts of `omosctl stats`, and its estimate of the time saved."""

import daemon_rig as rig
import pytest
from daemon_rig import COUNTED, IMAGE, IN_JOB, LENIENT, ask, request
from harness import Sandbox

TRUE = "/usr/bin/true"
COUNTS = "hits", "misses", "builds", "fallbacks", "fallbacks_by_reason", "saved_seconds"


def counts_in(stats):
    return {name: stats[name] for name in COUNTS}


def many_relocations(box, body="int main() {}"):
    """A program on which ld.so surely spends more than on nothing."""
    table = "extern char **environ; void *table[200000] = {[0 ... 199999] = &environ};"
    return box.compile(f"{table}\n{body}")


def test_counts_outlast_the_daemon_until_they_are_cleared(box):
    program = many_relocations(box)
    box.ctl("start")
    box.launch(TRUE, env=LENIENT)
    rig.await_builds(box)
    for _ in range(3):
        box.launch(program)
    before = box.ctl_json("stats")
    assert (before["hits"], before["builds"], before["fallbacks"]) == (2, 2, 1)
    assert counts_in(before) == counts_in(before["this_daemon"])
    box.launch(program)
    box.ctl("stop")

    after = box.ctl_json("stats")
    assert (after["hits"], after["fallbacks_by_reason"]) == (3, {"first-launch": 1})
    assert after["saved_seconds"] == pytest.approx(before["saved_seconds"] * 1.5, abs=1e-5)
    assert after["saved_seconds"] > 0 and after["counted_since"] == before["counted_since"]
    assert not any(counts_in(after["this_daemon"]).values())
    assert "time saved" in box.ctl("stats").stdout

    box.launch(program)
    cleared = box.ctl_json("stats", "--zero")
    assert not any(counts_in(cleared).values()) and cleared["images"] == 2
    box.launch(program)
    box.ctl("stop")
    assert box.ctl_json("stats")["hits"] == 1


def test_daemons_that_share_a_cache_add_up_their_counts(box):
    with Sandbox() as other:
        other.env["OMOS_CACHE_DIR"] = str(box.cache)
        for sandbox in (box, other, box, other, other):
            sandbox.launch(TRUE)
        other.ctl("stop")
    stats = box.ctl_json("stats")
    assert (stats["hits"], stats["this_daemon"]["hits"]) == (4, 1)


def test_the_second_half_of_a_launch_is_not_counted_again(box):
    program = many_relocations(box)
    box.launch(program)
    box.launch(program)
    before = counts_in(box.ctl_json("stats"))
    assert ask(box, request(program, COUNTED))[0] == IMAGE
    assert ask(box, request(TRUE, COUNTED | IN_JOB))[0] == rig.MISS
    after = counts_in(box.ctl_json("stats"))
    assert after.pop("saved_seconds") < before["saved_seconds"]  # by the second exec
    assert after.items() <= before.items()
    # Its hit is taken back if an input turns out to differ, and the new answer counts instead.
    assert ask(box, request(program, COUNTED | rig.RECHECK))[0] == IMAGE
    assert counts_in(box.ctl_json("stats")) == before


def test_the_estimate_runs_none_of_the_program_s_code(box):
    mark = box.dir / "mark"
    program = many_relocations(
        box,
        f"""#include <fcntl.h>
        __attribute__((constructor)) void begin(void) {{ creat("{mark}", 0600); }}
        int main() {{}}""",
    )
    box.ctl("build", program)
    assert not mark.exists()
    box.launch(program)
    assert mark.exists() and box.ctl_json("stats")["saved_seconds"] > 0


def test_a_launch_that_has_no_native_twin_saves_nothing(box):
    for _ in range(2):
        box.ctl("run", "--with", "(fake-time 1000000000)", many_relocations(box))
    stats = box.ctl_json("stats")
    assert stats["hits"] > 0 and stats["saved_seconds"] == 0


def test_counts_wait_in_memory_while_the_cache_is_read_only(user_box):
    box = user_box
    box.launch(TRUE)
    box.launch(TRUE)
    assert box.ctl_json("stats")["hits"] == 1
    box.run("chmod", "-R", "a-w", box.cache)
    for _ in range(3):
        box.launch("/usr/bin/env")
    assert "cannot clear the counts" in box.ctl("stats", "--zero", status=125).stderr
    assert box.ctl_json("stats")["hits"] == 3
    box.run("chmod", "-R", "u+w", box.cache)
    box.ctl("stop")
    assert box.ctl_json("stats")["hits"] == 3
