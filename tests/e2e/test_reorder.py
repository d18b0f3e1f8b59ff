"""The monitor records which routines run, and reorder lays them out by that record."""

import pytest

SOURCE = """
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
#define ROUTINE __attribute__((noipa))
ROUTINE int never(void) { return 1; }
ROUTINE double last(double x, int a, int b, int c, int d, int e, int f) { return x + a + f; }
ROUTINE static int by_pointer(void) { return 3; }
ROUTINE void* often(void* unused) { return unused; }
ROUTINE int first(void) { return 2; }
ROUTINE static void* loop(void* p) { for (int i = 0; i < 50000; ++i) often(p); return 0; }
int (*volatile pointer)(void) = by_pointer;
int main(int argc, char** argv) {
    if (argc > 1) never();
    first();
    pthread_t threads[2];
    for (int i = 0; i < 2; ++i) pthread_create(&threads[i], 0, loop, 0);
    for (int i = 0; i < 2; ++i) pthread_join(threads[i], 0);
    if (!fork()) return never();
    wait(0);
    int three = pointer();
    printf("%d %d %.1f\\n", three, pointer == by_pointer, last(0.5, 1, 2, 3, 4, 5, 6));
}
"""
OUTPUT = "3 1 7.5\n"


def script(box, kind, arguments='(list "record" "calls")', libc="/lib/libc"):
    text = f'(merge /lib/crt0.o (specialize "{kind}" {arguments} app.o) {libc})'
    return box.blueprint(text, kind)


def recorded(box):
    lines = (box.dir / "calls").read_text().splitlines()
    assert lines[0] == "omos record 1"
    return [(line.split("\t")[1], int(line.split("\t")[0])) for line in lines[1:]]


def layout(box, blueprint):
    box.ctl("export", blueprint, "-o", "out")
    names = [line.split()[-1] for line in box.run("nm", "-n", "out").stdout.splitlines()]
    return [name for name in names if name in ("never", "first", "often", "last")]


@pytest.mark.parametrize("libc", ["/lib/libc", "/lib/libc-static"])
def test_the_record_has_order_and_counts(box, libc):
    box.compile(SOURCE, "app.o", "-O2", "-ffunction-sections")
    assert box.run(script(box, "monitor", libc=libc)).stdout == OUTPUT
    expected = [("main", 1), ("first", 1), ("loop", 2), ("often", 100000), ("by_pointer", 1)]
    assert recorded(box) == [*expected, ("last", 1)]


def test_objects_with_one_code_section_keep_their_function_addresses(box):
    box.compile(SOURCE, "app.o", "-O1")
    assert box.run(script(box, "monitor")).stdout == OUTPUT
    assert ("often", 100000) in recorded(box)


def test_exceptions_pass_through_monitored_routines(box):
    source = """#include <cstdio>
        struct Base { virtual void run() = 0; };
        struct Thrower : Base { void run() override { throw 7; } } thrower;
        Base* volatile base = &thrower;
        int main() { try { base->run(); } catch (int n) { std::printf("%d", n); } }"""
    box.compile(source, "app.o", "-O2", "-ffunction-sections", lang="c++")
    assert box.run(script(box, "monitor", libc="/lib/libstdc++ /lib/libc")).stdout == "7"
    assert ("_ZN7Thrower3runEv", 1) in recorded(box)


@pytest.mark.parametrize("arguments", ['(list "record" "calls")', ""])
def test_a_new_record_rebuilds_the_image(box, arguments):
    box.compile(SOURCE, "app.o", "-O2", "-ffunction-sections", "-fno-toplevel-reorder")
    monitor, reorder = (script(box, kind, arguments) for kind in ("monitor", "reorder"))
    assert "no record yet" in box.ctl("check", reorder).stderr
    assert layout(box, reorder) == ["never", "last", "often", "first"]

    for extra, expected in (([], "first often last never"), (["x"], "never first often last")):
        box.run(monitor, *extra)
        builds = box.ctl_json("stats")["builds"]
        assert [box.run(reorder).stdout for _ in range(2)] == [OUTPUT] * 2
        assert box.ctl_json("stats")["builds"] == builds + 1
        assert layout(box, reorder) == expected.split()


def test_bad_operands_are_named(box):
    box.compile(SOURCE, "app.o")
    box.write("calls", "something else\n")
    assert "not a record" in box.run(script(box, "reorder"), status=126).stderr
    assert "(list" in box.run(script(box, "monitor", '"calls"'), status=126).stderr
    stock = box.blueprint('(specialize "monitor" /bin/true)')
    assert "needs objects" in box.run(stock, status=126).stderr
