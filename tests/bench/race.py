"""Replaces a library 1,000 times, by rename and in place, and fails on any stale launch."""

from harness import Sandbox
from measure import parse_options
from replacement_race import Race


def main():
    replacements = parse_options(__doc__, runs=1000).runs
    with Sandbox() as box:
        launches = Race(box).run(replacements)
    print(f"{replacements} replacements, {launches} launches, none stale.")
    print("A process that ran throughout kept its version.")


if __name__ == "__main__":
    main()
