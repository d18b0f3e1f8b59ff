"""How the placer's time grows with the number of libraries, up to 10,000."""

import json
import subprocess

from harness import ROOT
from measure import parse_options, print_goal, print_table

TARGET = "tests/unit/place/placer-timing"


def main():
    options = parse_options(__doc__, runs=15)
    build = ROOT / "build/dev"
    subprocess.run(["ninja", "-C", build, TARGET], check=True, stdout=subprocess.DEVNULL)
    times = {}
    for count in (1250, 2500, 5000, 10_000):
        words = [build / TARGET, str(count)]
        runs = [json.loads(subprocess.check_output(words)) for _ in range(options.runs)]
        times[count] = [min(column) for column in zip(*runs)]
    print_table(
        ["Libraries", "New, ms", "Again, ms", "All preferring one address, ms"],
        [[count, *(f"{ms:.2f}" for ms in row)] for count, row in times.items()],
    )
    growth = max(many / few for few, many in zip(times[1250], times[10_000]))
    print_goal(f"8x the libraries in at most 16x the time (took {growth:.1f}x)", growth <= 16)


if __name__ == "__main__":
    main()
