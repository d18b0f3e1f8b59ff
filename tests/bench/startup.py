"""Start-up time of the suite's commands, by execve and through `#!` wrappers."""

import html
import math
import shlex
import statistics
from pathlib import Path

from harness import Sandbox, require
from measure import (
    both_ways,
    built,
    command,
    fastest_wrapper,
    interleave,
    learned,
    parse_options,
    print_goal,
    print_machine,
    print_table,
    ratio,
)
from startup_suite import COMMANDS

# For each way after execve: its name, its colour in the chart, and its goals.
MEAN = "the geometric mean"
FFMPEG, CLANG = "ffmpeg -version", "clang-14 --version"
WAYS = [
    ("default passes", "#2f6fb3", {MEAN: 2.6, FFMPEG: 5.5, CLANG: 5.0}),
    ("--fastest", "#e08a2c", {MEAN: 3.3, FFMPEG: 12.0, CLANG: 8.0}),
]
STATIC_ALLOWANCE = 0.05e-3  # seconds
RUN_ALLOWANCE = 0.6e-3


def add_arguments(parser):
    parser.add_argument("--svg", type=lambda name: Path(name).resolve(), help="write a chart here")
    parser.add_argument("--only", action="append", metavar="PROGRAM", help="time only these")
    parser.add_argument("--fastest", action="store_true", help="also time `wrap --fastest`")


def chart(speedups):
    """For each command, one bar for each way, as long as its speed-up."""
    rows = sorted(speedups.items(), key=lambda row: -row[1][0])
    ways = WAYS[: len(rows[0][1])]
    top = math.ceil(max(max(ratios) for ratios in speedups.values()))
    left, step, row_height = 220, 540 / top, 13 * len(ways) + 8
    height = 66 + row_height * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 {height}" role="img" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        f'<rect width="820" height="{height}" fill="#fff"/>',
        '<text x="16" y="24" font-weight="bold">Start-up from an image: times faster than '
        "execve</text>",
    ]
    for index, (name, colour, _) in enumerate(ways):
        x = 540 + 140 * index
        parts += [
            f'<rect x="{x}" y="13" width="12" height="12" fill="{colour}"/>',
            f'<text x="{x + 18}" y="24">{name}</text>',
        ]
    for tick in range(1, top + 1):
        x = left + tick * step
        parts += [
            f'<path d="M{x:.0f} 36V{height - 26}" stroke="{"#888" if tick == 1 else "#e4e4e4"}"/>',
            f'<text x="{x:.0f}" y="{height - 10}" text-anchor="middle">{tick}x</text>',
        ]
    for index, (label, ratios) in enumerate(rows):
        y = 40 + row_height * index
        middle = y + row_height // 2
        parts.append(
            f'<text x="{left - 8}" y="{middle}" text-anchor="end">{html.escape(label)}</text>'
        )
        for (_, colour, _), speedup in zip(ways, ratios):
            width = round(step * speedup)
            parts += [
                f'<rect x="{left}" y="{y}" width="{width}" height="12" fill="{colour}"/>',
                f'<text x="{left + width + 5}" y="{y + 10}" font-size="11">{speedup:.1f}x</text>',
            ]
            y += 13
    return "\n".join([*parts, "</svg>\n"])


def report(results, speedups):
    """Each result holds the samples of execve, the default wrapper, and perhaps --fastest."""
    means = [statistics.geometric_mean(column) for column in zip(*speedups.values())]
    headers = ["Command", "execve, ms", "OMOS, ms", "Ratio", "`--fastest`, ms", "Ratio"]
    rows = [
        [f"`{label}`", native, *(cell for way in ways for cell in (way, ratio(native, way)))]
        for label, (native, *ways) in results.items()
    ]
    rows.append(["Geometric mean", "", *(cell for mean in means for cell in ("", f"{mean:.2f}x"))])
    print_table(headers[: len(rows[0])], rows)
    if len(results) == len(COMMANDS):
        reached = speedups | {MEAN: means}
        for index, (name, _, goals) in enumerate(WAYS[: len(means)]):
            for label, goal in goals.items():
                print_goal(f"{name}: {goal}x for {label}", reached[label][index] >= goal)
        print_goal("no command slower", all(ratios[0] >= 1 for ratios in speedups.values()))
        print()


def ways_to_run(box, words, with_fastest):
    program = require(words[0])
    ways = both_ways(box, program, *words[1:])
    if with_fastest:
        ways.append(command(box, built(box, fastest_wrapper(box, program)), *words[1:]))
    return [learned(box, way) for way in ways]


def compare_with_static(box, runs):
    static = box.compile("int main() {}", "static", "-O2", "-static")
    samples = interleave([*both_ways(box, require("true")), command(box, static)], runs)
    print_table(["`true` by execve, ms", "From an image", "A static program"], [samples])
    lag = samples[1].median - samples[2].median
    print_goal(f"within 0.05 ms of static (it is {lag * 1e3:.3f})", lag <= STATIC_ALLOWANCE)


def compare_with_run(box, runs):
    true = require("true")
    ways = [
        command(box, box.omos, true),
        command(box, box.omosctl, "run", true),
        command(box, box.omosctl, "run", "--children", true),
    ]
    samples = interleave(ways, runs)
    print()
    print_table(["`omos true`, ms", "`omosctl run`", "`omosctl run --children`"], [samples])
    lag = samples[1].median - samples[0].median
    print_goal(f"`run` adds at most 0.6 ms (it adds {lag * 1e3:.3f})", lag <= RUN_ALLOWANCE)


def compare_with_estimate(box, ways, results):
    """What `omosctl stats` credits to one hit, beside what the timed runs gained."""
    rows = []
    for label, (native, image, *_) in results.items():
        box.ctl("stats", "--zero")
        ways[label][1]()
        estimate = box.ctl_json("stats")["saved_seconds"]
        savings = (native.median - image.median, estimate)
        rows.append([f"`{label}`", *(f"{seconds * 1e3:.2f}" for seconds in savings)])
    print()
    print_table(["Command", "Saved, ms", "Estimate of `stats`, ms"], rows)


def main():
    options = parse_options(__doc__, runs=100, add_arguments=add_arguments)
    only = options.only or (["true", "ls", "git"] if options.quick else None)
    commands = [words for words in COMMANDS if not only or words[0] in only]
    if not commands:
        raise SystemExit(f"the suite has: {' '.join(words[0] for words in COMMANDS)}")
    print_machine()
    print(f"Medians of {options.runs} interleaved runs, with quartiles.\n")
    with Sandbox() as box:
        ways = {shlex.join(words): ways_to_run(box, words, options.fastest) for words in commands}
        results = {label: interleave(runners, options.runs) for label, runners in ways.items()}
        speedups = {
            label: [native.median / way.median for way in others]
            for label, (native, *others) in results.items()
        }
        report(results, speedups)
        compare_with_static(box, options.runs * 5)
        compare_with_run(box, options.runs * 5)
        compare_with_estimate(box, ways, results)
    if options.svg:
        options.svg.write_text(chart(speedups))


if __name__ == "__main__":
    main()
