"""The processor time that redis-server and nginx take for a request, natively and from images.

The rate of requests depends as much on the client and on the scheduler, so the server's own time is
measured, on a processor apart from the client's. Where a process's pages happen to lie changes that
time too, so each round starts new servers.
"""

import contextlib
import math
import os
import random
import re
import socket
import statistics
import unittest
from pathlib import Path

from harness import Sandbox, quoted, require, wait_until
from measure import parse_options, print_goal, print_machine, print_table
from realwork import NGINX_CONFIGURATION, find_nginx, free_port

HOST = "127.0.0.1"
TOLERANCE = 0.02
PROCESSORS = sorted(os.sched_getaffinity(0))


class Redis:
    name = "redis-server"

    def __init__(self, box, quick):
        self.box = box
        self.requests = 1000 if quick else 100_000
        # The server is redis-check-rdb under another name.
        self.program = box.dir / self.name
        self.program.symlink_to(require("redis-check-rdb"))

    def arguments(self, port):
        return ["--bind", HOST, "--port", str(port), "--save", "", "--loglevel", "warning"]

    def load(self, port):
        """Returns the number of requests."""
        # Pipelining keeps the server, rather than the kernel's loopback, the larger cost.
        load = ["-n", str(self.requests), "-c", "16", "-P", "16", "-r", "10000", "-t", "set,get"]
        self.box.run("redis-benchmark", "-h", HOST, "-p", str(port), "--csv", *load)
        return 2 * self.requests


class Nginx:
    name = "nginx"

    def __init__(self, box, _quick):
        self.box = box
        self.client = require("wrk")
        self.program = find_nginx(box)
        box.write("page", "hello\n" * 100)

    def arguments(self, port):
        text = NGINX_CONFIGURATION.replace("PORT", str(port)).replace("nginx.pid", f"{port}.pid")
        return ["-p", self.box.dir, "-c", self.box.write(f"{port}.conf", text), "-e", "stderr"]

    def load(self, port):
        # wrk counts in whole seconds, but reports when it is interrupted.
        briefly = ["timeout", "--preserve-status", "--signal=INT", "0.25"]
        url = f"http://{HOST}:{port}/page"
        output = self.box.run(*briefly, self.client, "-t1", "-c16", "-d1s", url).stdout
        assert "Non-2xx" not in output, output
        return int(re.search(r"(\d+) requests in", output)[1])


def threads_of(pid):
    """Their folders in /proc, with those of the process's descendants."""
    for thread in Path(f"/proc/{pid}/task").iterdir():
        yield thread
        for child in (thread / "children").read_text().split():
            yield from threads_of(child)


def nanoseconds_used(pid):
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads_of(pid))


@contextlib.contextmanager
def on_processor(number):
    """For the processes that are started meanwhile."""
    os.sched_setaffinity(0, {number})
    try:
        yield
    finally:
        os.sched_setaffinity(0, PROCESSORS)


@contextlib.contextmanager
def serving(box, server, file):
    """Runs `file` as the server, and gives its process id and its port."""
    port = free_port()
    with on_processor(PROCESSORS[-1]):
        process = box.start(file, *server.arguments(port))

    def is_listening():
        assert process.poll() is None, process.communicate()
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0

    try:
        wait_until(is_listening, f"{server.name} to listen")
        yield process.pid, port
    finally:
        process.terminate()  # a killed nginx would leave its workers
        process.wait()


def time_of_a_request(box, server, file):
    with serving(box, server, file) as (pid, port), on_processor(PROCESSORS[0]):
        before = nanoseconds_used(pid)
        requests = server.load(port)
        return (nanoseconds_used(pid) - before) / requests


def measure(box, server, runs):
    """Nanoseconds in each round, by variant. The second native one shows what chance can do."""
    program = quoted(server.program)
    scripts = {
        "OMOS": box.blueprint(program, f"default/{server.name}"),
        "OMOS, split": box.blueprint(f'(specialize "split" {program})', f"split/{server.name}"),
    }
    for script in scripts.values():
        box.ctl("build", script)
    files = {"Native": server.program, "Native again": server.program, **scripts}
    times = {name: [] for name in files}
    shuffler = random.Random(0)
    for _ in range(runs):
        for name in shuffler.sample(list(files), len(files)):
            times[name].append(time_of_a_request(box, server, files[name]))
    return times


def gain(before, after):
    """The median of the rounds' ratios, between the ends of its 95% confidence interval."""
    ratios = sorted(one / other for one, other in zip(before, after, strict=True))
    outside = max(0, math.floor(len(ratios) / 2 - 0.98 * math.sqrt(len(ratios)) - 0.5))
    return ratios[outside], statistics.median(ratios), ratios[-1 - outside]


def main():
    options = parse_options(__doc__, runs=101)
    runs = 1 if options.quick else options.runs
    print_machine()
    print(f"Medians of {runs} interleaved rounds; ratios have their 95% confidence intervals.\n")
    rows, goals = [], []
    for kind in (Redis, Nginx):
        with Sandbox(unprivileged=True) as box:
            try:
                times = measure(box, kind(box, options.quick), runs)
            except unittest.SkipTest as reason:
                print(f"{kind.name} is skipped: {reason}\n")
                continue
        for name, sample in times.items():
            low, median, high = gain(times["Native"], sample)
            ratio = "" if name == "Native" else f"{median:.3f}x ({low:.3f} to {high:.3f})"
            rows.append([kind.name, name, f"{statistics.median(sample):.0f}", ratio])
            if name == "OMOS":
                goals.append((kind.name, low >= 1 - TOLERANCE))
    print_table(["Server", "Started", "Processor time a request, ns", "Ratio"], rows)
    for name, met in goals:
        print_goal(f"{name} shown to be no slower, to within {TOLERANCE:.0%}", met)


if __name__ == "__main__":
    main()
