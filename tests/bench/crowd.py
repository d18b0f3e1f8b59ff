"""The daemon under load: many clients, simultaneous cold starts, and hits during a large build."""

import os
import time

import daemon_rig as rig
from harness import Sandbox, require, wait_until
from measure import Sample, command, parse_options, print_goal, print_table, wrapper

TRUE = "/usr/bin/true"
# usage: repeat COUNT PROGRAM. Prints how many launches failed.
REPEAT = r"""
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
int main(int count, char **words, char **variables) {
  int failed = 0, status;
  pid_t child;
  for (int left = atoi(words[1]); left > 0; --left)
    failed += posix_spawn(&child, words[2], 0, 0, words + 2, variables) != 0 ||
              waitpid(child, &status, 0) != child || status != 0;
  printf("%d\n", failed);
}
"""


def crowd(launches, clients=64):
    with Sandbox() as box:
        repeat, script = box.compile(REPEAT, "repeat"), wrapper(box, TRUE)
        box.run(script)
        pid = rig.daemon_pid(box)

        def storm(each):
            crowd = [box.start(repeat, str(each), script) for _ in range(clients)]
            failed = sum(int(client.communicate()[0]) for client in crowd)
            time.sleep(1.5)  # the daemon returns free memory once a second
            return failed, rig.descriptor_count(pid), int(rig.status_field(pid, "RssAnon"))

        each = -(-launches // clients)
        before = storm(5)
        start = time.perf_counter()
        after = storm(each)
        seconds = time.perf_counter() - start
        assert before[0] == after[0] == 0, f"{before[0] + after[0]} launches failed"
        assert box.ctl_json("stats")["hits"] == (each + 5) * clients
    print(f"{each * clients} launches from {clients} clients in {seconds:.0f} s; none failed.\n")
    print_table(
        ["The daemon's", "Before", "After"],
        [["descriptors", before[1], after[1]], ["anonymous memory, KiB", before[2], after[2]]],
    )
    print_goal("descriptors do not grow", after[1] <= before[1])
    print_goal("memory grows by less than 256 KiB", after[2] < before[2] + 256)


def cold_starts(clients=32):
    with Sandbox() as box:
        started = [box.start(box.omos, TRUE) for _ in range(clients)]
        assert [client.wait() for client in started] == [0] * clients
        builds = box.ctl_json("stats")["builds"]
    print_goal(
        f"{clients} simultaneous cold starts make one build (they made {builds})", builds == 1
    )


def hits_during_build(large):
    def timed(run):
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    rows = []
    for name, flags in (("nobody waits for", 0), ("a client waits for", rig.WAIT)):
        with Sandbox() as box:
            hit = command(box, wrapper(box, TRUE))
            hit()
            pid = rig.daemon_pid(box)
            usual = [timed(hit) for _ in range(500)]
            with rig.connect(box) as client:
                client.send(rig.request(large, flags))
                wait_until(lambda pid=pid: rig.worker_pids(pid), "the build")
                during = [timed(hit)]
                while rig.worker_pids(pid):
                    during.append(timed(hit))
            usual += [timed(hit) for _ in range(500)]
        usual, busy = Sample(usual), Sample(during)
        rows.append([name, usual, busy, f"{max(during) * 1e3:.1f}", busy.median / usual.median])
    print(f"\nHits on `true` while {os.path.basename(large)} is built:\n")
    headers = ["A build that", "Usually, ms", "Meanwhile, ms", "Worst, ms", "Ratio"]
    print_table(headers, [[*row[:-1], f"{row[-1]:.2f}"] for row in rows])
    print_goal("hits stay within 2x of their usual median", all(row[-1] <= 2 for row in rows))


def main():
    options = parse_options(__doc__)
    crowd(640 if options.quick else 100_000)
    cold_starts()
    hits_during_build(require("cmake" if options.quick else "clang-14"))


if __name__ == "__main__":
    main()
