"""Reads a running process's mappings and memory use from /proc."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Mapping:
    start: int
    end: int
    permissions: str
    path: str
    kib: dict = field(default_factory=dict)  # smaps's counters, such as "Rss"

    @property
    def huge_kib(self):
        return self.kib["FilePmdMapped"] + self.kib["ShmemPmdMapped"]


def mappings(pid):
    found = []
    for line in Path(f"/proc/{pid}/smaps").read_text().splitlines():
        words = line.split(maxsplit=5)
        if not words[0].endswith(":"):
            start, end = (int(address, 16) for address in words[0].split("-"))
            found.append(Mapping(start, end, words[1], "".join(words[5:])))
        elif words[-1] == "kB":
            found[-1].kib[words[0][:-1]] = int(words[1])
    return found


def total_kib(pid, counter):
    return sum(mapping.kib[counter] for mapping in mappings(pid))


def huge_share(pid):
    """The part of the resident executable memory that is on huge pages."""
    code = [mapping for mapping in mappings(pid) if "x" in mapping.permissions]
    return sum(m.huge_kib for m in code) / sum(m.kib["Rss"] for m in code)


def is_waiting_on_pipe(pid):
    """Whether it is blocked in read(0, ...) or write(1, ...)."""
    return Path(f"/proc/{pid}/syscall").read_text().startswith(("0 0x0 ", "1 0x1 "))
