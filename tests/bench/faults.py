"""Faults of the daemon and its cache: a wrapped program must give the right result, hardly late,
and afterwards start from an image again."""

import contextlib
import os
import random
import signal
import subprocess
import threading
import time

import daemon_rig as rig
from harness import Sandbox
from measure import parse_options, print_goal, print_table, wrapper

ECHO = "/usr/bin/echo"


class Trial:
    """Launches as a user would, with fallbacks allowed, and keeps the times."""

    def __init__(self, box):
        self.box = box
        self.entry = []  # a command that enters another mount namespace
        self.script = wrapper(box, ECHO)
        self.native = min(self.time(ECHO, {}) for _ in range(10))
        self.delays = []
        self.check_image()

    def time(self, program, variables):
        start = time.perf_counter()
        result = self.box.run(*self.entry, program, "right", env=variables)
        assert (result.stdout, result.stderr) == ("right\n", "")
        return time.perf_counter() - start

    def launch(self, **variables):
        self.delays.append(self.time(self.script, rig.LENIENT | variables) - self.native)

    def check_image(self, **variables):
        self.time(self.script, variables)


def kills(trial, rounds):
    chance = random.Random(200)

    def kill(daemon, spares_daemon):
        for pid in rig.worker_pids(daemon) if spares_daemon else [daemon]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    for number in range(rounds):
        variant = {"LD_LIBRARY_PATH": f"/none/{number}"}  # so that each round has a build to hit
        victims = rig.start_daemon(trial.box), chance.random() < 0.5
        killer = threading.Timer(chance.uniform(0, 0.1), kill, victims)
        killer.start()
        while killer.is_alive():
            trial.launch(**variant)
        trial.launch(**variant)
        trial.check_image(**variant)


def stopped(trial, rounds):
    pid = rig.daemon_pid(trial.box)
    os.kill(pid, signal.SIGSTOP)
    for _ in range(rounds):
        trial.launch()
    os.kill(pid, signal.SIGCONT)


def harmed(harm):
    def scenario(trial, rounds):
        for _ in range(rounds):
            harm(trial.box)
            trial.launch()
            trial.box.ctl("verify", status=None)
            trial.check_image()

    return scenario


def read_only(trial, rounds):
    for number in range(rounds):
        trial.box.run("chmod", "-R", "a-w", trial.box.cache, status=None)
        trial.launch(LD_LIBRARY_PATH=f"/none/{number}")
        trial.box.run("chmod", "-R", "u+w", trial.box.cache, status=None)


def mounted(options):
    """The cache is a file system with these options, in a mount namespace of its own."""

    def scenario(trial, rounds):
        box = trial.box
        box.kill_daemons()
        script = f"mount -t tmpfs -o {options} none {box.cache} && echo mounted && exec cat"
        holder = box.start("unshare", "-rm", "sh", "-c", script, stdin=subprocess.PIPE)
        assert holder.stdout.readline() == "mounted\n", "namespaces are not allowed here"
        trial.entry = ["nsenter", f"--target={holder.pid}", "-U", "-m", "--preserve-credentials"]
        for number in range(rounds):
            trial.launch(LD_LIBRARY_PATH=f"/none/{number}")
            trial.check_image(LD_LIBRARY_PATH=f"/none/{number}")
        box.kill_daemons()
        trial.entry = []

    return scenario


def rude_clients(trial, rounds):
    chance = random.Random(1)
    with contextlib.ExitStack() as stalled:
        for _ in range(rounds * 60):
            stalled.enter_context(rig.connect(trial.box))
            for message in (
                chance.randbytes(chance.randrange(1, 200)),
                rig.request(ECHO, rig.WAIT),
            ):
                with rig.connect(trial.box) as client:
                    client.send(message)
            trial.launch()


def main():
    options = parse_options(__doc__)
    few, many = (1, 4) if options.quick else (10, 200)
    scenarios = [
        ("daemon or worker killed", kills, many),
        ("daemon stopped", stopped, few),
        *((harm.__name__.replace("_", " "), harmed(harm), few) for harm in rig.HARMS),
        ("read-only cache", read_only, few),
        ("full cache", mounted("size=512k"), few),
        ("noexec cache", mounted("noexec"), few),
        ("garbage, stalled and vanished clients", rude_clients, few),
    ]
    rows = []
    for name, scenario, rounds in scenarios:
        with Sandbox(unprivileged=scenario is read_only) as box:
            trial = Trial(box)
            scenario(trial, rounds)
            trial.check_image()
            assert box.ctl_json("verify")["damaged"] == []
        rows.append([name, rounds, len(trial.delays), round(max(trial.delays) * 1e3)])
    print_table(["Fault", "Rounds", "Launches, all right", "Worst delay, ms"], rows)
    print_goal("no launch is more than 250 ms late", max(row[-1] for row in rows) <= 250)


if __name__ == "__main__":
    main()
