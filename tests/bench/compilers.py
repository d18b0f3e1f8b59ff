"""clang on many small C files and on one long C++ file, by execve and from an image."""

from harness import Sandbox, require
from measure import (
    built,
    command,
    interleave,
    parse_options,
    print_goal,
    print_machine,
    print_table,
    ratio,
    wrapper,
)

SMALL_FILE = """
#include <stdio.h>
#include <string.h>
int count_@(const char *text) {
  int total = 0;
  for (size_t i = 0; i < strlen(text); i++) total += text[i] == 'a' + @ % 26;
  return printf("%d\\n", total);
}
"""

LONG_FILE = """
#include <map>
#include <regex>
std::map<std::string, int> count_words(const std::string& text, const char* pattern) {
  std::map<std::string, int> counts;
  const std::regex word(pattern);
  for (std::sregex_iterator at(text.begin(), text.end(), word), end; at != end; ++at)
    ++counts[at->str()];
  return counts;
}
"""
LONG_FILE_GOAL = 1.06


def job(box, compiler, sources, suffix):
    steps = [command(box, compiler, "-O2", "-c", f, "-o", f"{f}.{suffix}") for f in sources]
    return lambda: [step() for step in steps]


def compare(box, compiler, sources, runs):
    script = built(box, wrapper(box, compiler))
    box.run(script, "--version")
    jobs = [job(box, compiler, sources, "native"), job(box, script, sources, "image")]
    samples = interleave(jobs, runs, warm_ups=0)
    for source in sources:
        native, image = (box.dir / f"{source.name}.{suffix}" for suffix in ("native", "image"))
        assert native.read_bytes() == image.read_bytes(), f"{source.name} compiles differently"
    return [*samples, ratio(*samples)]


def main():
    options = parse_options(__doc__, runs=3)
    count, runs = (5, 1) if options.quick else (200, options.runs)
    print_machine()
    with Sandbox() as box:
        small = [box.write(f"{n}.c", SMALL_FILE.replace("@", str(n))) for n in range(count)]
        rows = [[f"{count} small C files", *compare(box, require("clang-14"), small, runs)]]
        if not options.quick:
            long = [box.write("words.cc", LONG_FILE)]
            rows.append(["One long C++ file", *compare(box, require("clang++-14"), long, 4 * runs)])
    print_table(["`clang -O2 -c`", "execve, ms", "OMOS, ms", "Ratio"], rows)
    if not options.quick:
        native, image = rows[-1][1:3]
        met = native.median / image.median >= LONG_FILE_GOAL
        print_goal(f"{LONG_FILE_GOAL}x for the long file", met)


if __name__ == "__main__":
    main()
