"""What `omosctl check` costs when each level of a blueprint uses the level below it twice."""

from harness import Sandbox
from measure import command, interleave, parse_options, print_goal, print_table

LEVEL = '(let ((x (freeze "^cos$" {}))) (merge x x))'
DOUBLINGS = (1, 2, 4, 8)


def blueprint(box, doublings):
    text = "/lib/libm"
    for _ in range(doublings):
        text = LEVEL.format(text)
    return box.write(f"{doublings}.omos", text)


def main():
    options = parse_options(__doc__, runs=21)
    with Sandbox() as box:
        checks = [command(box, box.omosctl, "check", blueprint(box, count)) for count in DOUBLINGS]
        times = interleave(checks, options.runs, 1)
    growths = [time.median / times[0].median for time in times]
    rows = zip(DOUBLINGS, times, (f"{growth:.1f}x" for growth in growths), strict=True)
    print_table(["Doublings", "ms", "Against one"], [list(row) for row in rows])
    print_goal("each level costs no more than the first", growths[-1] <= DOUBLINGS[-1])


if __name__ == "__main__":
    main()
