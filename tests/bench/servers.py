"""redis-server and nginx under a bounded load on loopback, natively and from images."""

import contextlib
import re
import socket
import statistics
import unittest

from harness import Sandbox, quoted, require, wait_until
from measure import parse_options, print_goal, print_machine, print_table
from realwork import NGINX_CONFIGURATION, find_nginx, free_port

HOST = "127.0.0.1"


class Redis:
    name = "redis-server"

    def __init__(self, box, quick):
        self.box = box
        self.requests = 1000 if quick else 200_000
        # The server is redis-check-rdb under another name.
        self.program = box.dir / self.name
        self.program.symlink_to(require("redis-check-rdb"))

    def arguments(self, port):
        return ["--bind", HOST, "--port", str(port), "--save", "", "--loglevel", "warning"]

    def requests_per_second(self, port):
        # Pipelining keeps the server, rather than the kernel's loopback, the larger cost.
        load = ["-n", str(self.requests), "-c", "16", "-P", "16", "-r", "10000", "-t", "set,get"]
        output = self.box.run("redis-benchmark", "-h", HOST, "-p", str(port), "--csv", *load).stdout
        return statistics.harmonic_mean(map(float, re.findall(r'"[GS]ET","([\d.]+)"', output)))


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

    def requests_per_second(self, port):
        url = f"http://{HOST}:{port}/page"
        output = self.box.run(self.client, "-t1", "-c16", "-d1s", url).stdout
        assert "Non-2xx" not in output, output
        return float(re.search(r"Requests/sec:\s+([\d.]+)", output)[1])


@contextlib.contextmanager
def serving(box, server, file):
    """Runs `file` as the server, and gives its port."""
    port = free_port()
    process = box.start(file, *server.arguments(port))

    def is_listening():
        assert process.poll() is None, process.communicate()
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0

    try:
        wait_until(is_listening, f"{server.name} to listen")
        yield port
    finally:
        process.terminate()  # a killed nginx would leave its workers
        process.wait()


def measure(box, server, runs):
    """The rates of the native server, of its image, and of its image with split libraries."""
    program = quoted(server.program)
    files = [
        server.program,
        box.blueprint(program, f"default/{server.name}"),
        box.blueprint(f'(specialize "split" {program})', f"split/{server.name}"),
    ]
    rates = [[] for _ in files]
    with contextlib.ExitStack() as servers:
        ports = [servers.enter_context(serving(box, server, file)) for file in files]
        for run in range(runs):
            for turn in range(len(files)):
                index = (run + turn) % len(files)
                rates[index].append(server.requests_per_second(ports[index]))
    return rates


def summary(rates):
    low, median, high = min(rates), statistics.median(rates), max(rates)
    return f"{median / 1e3:.1f} ({low / 1e3:.1f} to {high / 1e3:.1f})"


def main():
    options = parse_options(__doc__, runs=7)
    runs = 1 if options.quick else options.runs
    print_machine()
    print(f"Thousands of requests a second: medians of {runs} interleaved runs, with extremes.\n")
    rows, goals = [], []
    for kind in (Redis, Nginx):
        with Sandbox(unprivileged=True) as box:
            try:
                native, default, split = measure(box, kind(box, options.quick), runs)
            except unittest.SkipTest as reason:
                print(f"{kind.name} is skipped: {reason}\n")
                continue
        gains = [statistics.median(rates) / statistics.median(native) for rates in (default, split)]
        rows.append(
            [kind.name, *map(summary, (native, default, split)), *(f"{g:.2f}x" for g in gains)]
        )
        goals.append((kind.name, statistics.median(default) >= min(native)))
    print_table(["Server", "Native", "OMOS", "OMOS, split", "Ratio", "Ratio, split"], rows)
    for name, met in goals:
        print_goal(f"{name} no slower, within the spread of its native runs", met)


if __name__ == "__main__":
    main()
