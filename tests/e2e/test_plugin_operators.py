"""Operators apply to the libraries that a program loads after start-up."""

import signal
import subprocess

import pytest
from harness import quoted, require

# Obeys one command from each line of its input, and answers with one line.
HOST = r"""#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static void call(int (*function)(int)) {
  if (function) printf("%d\n", function(1)); else puts("absent");
}
static int count_mappings(const char* part) {
  char line[1024];
  int count = 0;
  FILE* maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps)) count += strstr(line, part) != 0;
  fclose(maps);
  return count;
}
static void* opened(void* handle) {
  printf("%s\n", handle ? "ok" : strtok(dlerror(), "\n"));
  return handle;
}
int main(void) {
  char verb[32], word[512];
  void* handle = 0;
  setlinebuf(stdout);
  while (scanf("%31s %511s", verb, word) == 2) {
    char* version = strchr(word, '@');
    if (version) *version++ = 0;
    if (!strcmp(verb, "open")) handle = opened(dlopen(word, RTLD_NOW));
    if (!strcmp(verb, "lazy")) handle = opened(dlopen(word, RTLD_LAZY));
    if (!strcmp(verb, "global")) handle = opened(dlopen(word, RTLD_NOW | RTLD_GLOBAL));
    if (!strcmp(verb, "deep")) handle = opened(dlopen(word, RTLD_NOW | RTLD_DEEPBIND));
    if (!strcmp(verb, "apart")) handle = opened(dlmopen(LM_ID_NEWLM, word, RTLD_NOW));
    if (!strcmp(verb, "call")) call(version ? dlvsym(handle, word, version) : dlsym(handle, word));
    if (!strcmp(verb, "default")) call(dlsym(RTLD_DEFAULT, word));
    if (!strcmp(verb, "mapped")) puts(count_mappings(word) ? "mapped" : "unmapped");
    if (!strcmp(verb, "close")) {
      dlclose(handle);
      puts(dlopen(word, RTLD_NOW | RTLD_NOLOAD) ? "stays" : "gone");
    }
  }
}"""

# Only the plugin needs this. It calls itself through its PLT.
LEAF = """int leaf_add(int x) { return x + 10; }
int leaf_twice(int x) { return leaf_add(leaf_add(x)); }"""
PLUGIN = "int leaf_twice(int); int plugin_run(int x) { return leaf_twice(x) + 100; }"
WRAPPER = """int __real_leaf_add(int);
static int calls;
int wrapper_calls(int unused) { return calls; }
int leaf_add(int x) { ++calls; return __real_leaf_add(x) + 1000; }"""
CONNECT = (
    "import sqlite3; print('imported', flush=True); sqlite3.connect(':memory:'); print('open')"
)


def library(box, source, name, *flags):
    """A library that finds the ones that it needs beside itself."""
    return box.compile(source, name, f"-Wl,-soname,{name}", "-Wl,-rpath,$ORIGIN", "-L.", *flags)


def c_source(text):
    return f'(source "c" {quoted(text)})'


def add_host(box):
    box.compile(HOST, "host")
    library(box, LEAF, "libleaf.so")
    library(box, PLUGIN, "plugin.so", "-lleaf")
    return box


@pytest.fixture
def host(shared_box):
    return add_host(shared_box)


@pytest.fixture
def own_host(box):
    """With a daemon that the test may stop."""
    return add_host(box)


def run(box, blueprint, commands, **options):
    return box.run(box.blueprint(blueprint), input=commands.replace(";", "\n"), **options)


def answers(box, blueprint, commands):
    return run(box, blueprint, commands).stdout.splitlines()


def traced(result):
    return [line.split()[1] for line in result.stderr.splitlines()]


def counted_calls(box):
    (report,) = box.dir.glob("calls.*.txt")
    lines = [line.split() for line in report.read_text().splitlines()]
    return sorted((name, int(calls)) for calls, name in lines)


class Running:
    """A host that has started, and has opened nothing yet."""

    def __init__(self, box, blueprint):
        self.process = box.start(box.blueprint(blueprint), stdin=subprocess.PIPE)
        assert self.ask("default plugin_run") == "absent"

    def ask(self, command):
        self.process.stdin.write(command + "\n")
        self.process.stdin.flush()
        return self.process.stdout.readline().strip()


def keep_daemon_from_starting(box):
    """Stops it, and puts a file where the folder of its socket was."""
    box.kill_daemons()
    box.socket.parent.rename(box.root / "former-run")
    box.socket.parent.write_text("")


def test_forbid_stops_sqlite_in_python(shared_box):
    python = require("/usr/bin/python3")
    program = shared_box.blueprint(f'(forbid "^sqlite3_open" {python})')
    for _ in range(2):
        result = shared_box.run(program, "-c", CONNECT, status=-signal.SIGABRT)
        assert result.stdout == "imported\n"
        assert "a call of sqlite3_open_v2 is forbidden" in result.stderr


def test_every_function_of_python_and_its_plugins_can_be_counted(shared_box):
    program = shared_box.blueprint(f'(count-calls "." {require("/usr/bin/python3")})')
    script = CONNECT + "; import ssl, ctypes, decimal; ssl.create_default_context()"
    assert shared_box.run(program, "-c", script).stdout == "imported\nopen\n"
    calls = dict(counted_calls(shared_box))
    assert calls["sqlite3_open_v2"] == calls["PyInit__ssl"] == calls["SSL_CTX_new"] == 1


@pytest.mark.parametrize("mode", ["open", "lazy", "global", "deep", "apart"])
def test_trace_calls_sees_a_library_that_only_a_plugin_needs(host, mode):
    commands = f"{mode} ./plugin.so; call plugin_run; call leaf_add"
    result = run(host, '(trace-calls "^(leaf|plugin)_" host)', commands)
    assert result.stdout.split() == ["ok", "121", "11"]
    assert traced(result) == ["plugin_run", "leaf_twice", "leaf_add", "leaf_add", "leaf_add"]


def test_operators_reach_the_plugins_of_a_linked_program(host):
    host.compile(HOST, "host.o", "-fPIC")
    whole = '(count-calls "^leaf_" (trace-calls "^plugin_" (merge /lib/crt0.o host.o /lib/libc)))'
    assert traced(run(host, whole, "open ./plugin.so; call plugin_run")) == ["plugin_run"]
    assert counted_calls(host) == [("leaf_add", 2), ("leaf_twice", 1)]
    part = '(merge /lib/crt0.o (hide "^plugin_" host.o) /lib/libc)'
    assert answers(host, part, "open ./plugin.so; call plugin_run") == ["ok", "121"]


def test_count_calls_outlasts_dlclose(host):
    once = "open ./plugin.so; call plugin_run; close ./libleaf.so; mapped companion;"
    lines = answers(host, '(count-calls "^(leaf_|dlclose$)" host)', once * 3)
    assert lines == ["ok", "121", "gone", "unmapped"] * 3
    assert counted_calls(host) == [("dlclose", 3), ("leaf_add", 6), ("leaf_twice", 3)]


def test_nested_wrappers_all_apply(host):
    blueprint = '(count-calls "^leaf_" (trace-calls "^leaf_t" (count-calls "^plugin_" host)))'
    assert traced(run(host, blueprint, "open ./plugin.so; call plugin_run")) == ["leaf_twice"]
    assert counted_calls(host) == [("leaf_add", 2), ("leaf_twice", 1), ("plugin_run", 1)]


def test_plugins_that_define_one_name_keep_their_own(host):
    for number in (1, 2):
        library(host, f"int entry(int x) {{ return {number}; }}", f"p{number}.so")
    commands = "global ./p1.so; call entry; open ./p2.so; call entry; default entry"
    assert answers(host, '(count-calls "^entry$" host)', commands) == ["ok", "1", "ok", "2", "1"]
    assert counted_calls(host) == [("entry", 3)]


def test_wrapped_function_keeps_its_place_in_the_search(host):
    source = """#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <string.h>
        int leaf_add(int x) {
          Dl_info info;
          dladdr(leaf_add, &info);
          int (*next)(int) = dlsym(RTLD_NEXT, "leaf_add");
          return strstr(info.dli_fname, "front.so") ? -next(x) : 0;
        }"""
    library(host, source, "front.so", "-Wl,--no-as-needed", "-lleaf")
    result = run(host, '(trace-calls "^leaf_add" host)', "open ./front.so; call leaf_add")
    assert result.stdout.split() == ["ok", "-11"]
    assert traced(result) == ["leaf_add", "leaf_add"]


def add_versions(box):
    box.write("versions", "LEAF_1 { global: leaf_*; local: *; };")
    library(box, LEAF, "libleaf.so", "-Wl,--version-script=versions")
    library(box, PLUGIN, "plugin.so", "-lleaf")


def test_versioned_callers_reach_the_interposer(host):
    add_versions(host)
    commands = "open ./plugin.so; call plugin_run; call leaf_twice@LEAF_1; call leaf_twice@LEAF_2"
    result = run(host, '(trace-calls "^leaf_twice" host)', commands)
    assert result.stdout.split() == ["ok", "121", "21", "absent"]
    assert traced(result) == ["leaf_twice"] * 2


@pytest.mark.parametrize("mode", ["open", "lazy"])
def test_ifunc_is_resolved_after_its_plugin_is_relocated(host, mode):
    source = """#include <unistd.h>
        static int chosen(int x) { return 7; }
        void* choices[] = {0, chosen};
        static void* resolve(void) { return choices[getpagesize() > 0]; }
        int picked(int) __attribute__((ifunc("resolve")));"""
    library(host, source, "picker.so")
    result = run(host, '(trace-calls "^picked$" host)', f"{mode} ./picker.so; call picked")
    assert result.stdout.split() == ["ok", "7"]
    assert traced(result) == ["picked"]


def test_support_with_visible_symbols_has_one_instance(host):
    support = c_source("int __omos_calls; int calls_so_far(int unused) { return __omos_calls; }")
    prologue = quoted("mov __omos_calls@GOTPCREL(%rip), %r11; incl (%r11)")
    blueprint = f'(trace-calls "^none$" (wrap-each "^(leaf|plugin)_" {prologue} {support} host))'
    commands = "deep ./plugin.so; call plugin_run; default calls_so_far"
    assert answers(host, blueprint, commands) == ["ok", "121", "4"]


def interposed(module="host", wrapper=WRAPPER):
    return f'(interpose "^leaf_add$" {c_source(wrapper)} {module})'


@pytest.mark.parametrize("mode", ["open", "lazy", "deep"])
def test_interpose_on_a_function_that_only_a_plugin_defines(host, mode):
    once = f"{mode} ./plugin.so; call plugin_run; call leaf_add; close ./libleaf.so;"
    lines = answers(host, interposed(), once * 2 + "default wrapper_calls")
    assert lines == ["ok", "2121", "1011", "gone"] * 2 + ["6"]


def test_interposers_of_a_plugin_nest(host):
    doubler = "int __real_leaf_add(int); int leaf_add(int x) { return 2 * __real_leaf_add(x); }"
    inner = '(count-calls "^leaf_add$" host)'
    blueprint = f'(trace-calls "^leaf_add$" {interposed(interposed(inner), doubler)})'
    result = run(host, blueprint, "open ./libleaf.so; default leaf_add")
    assert result.stdout.split() == ["ok", "2022"]
    assert traced(result) == ["leaf_add"]
    assert counted_calls(host) == [("leaf_add", 1)]


def test_wrapper_may_be_a_library(host):
    library(host, WRAPPER, "libwrapper.so")
    blueprint = '(interpose "^leaf_add$" libwrapper.so host)'
    assert answers(host, blueprint, "open ./plugin.so; call leaf_add") == ["ok", "1011"]


def test_original_can_be_called_during_exit(host):
    ending = """int printf(const char*, ...);
        __attribute__((destructor)) static void end(void) { printf("%d", leaf_add(2)); }"""
    assert answers(host, interposed(wrapper=WRAPPER + ending), "open ./plugin.so") == ["ok", "1012"]


@pytest.mark.parametrize(
    ("commands", "reason"),
    [
        ("", "no loaded plugin defines it"),
        ("open ./libleaf.so; close ./libleaf.so;", "no loaded plugin defines it"),
        ("open ./libleaf.so; open ./libtwin.so;", "several loaded plugins define it"),
    ],
)
def test_original_needs_exactly_one_plugin(host, commands, reason):
    library(host, LEAF, "libtwin.so")
    result = run(host, interposed(), commands + "default leaf_add", status=-signal.SIGABRT)
    assert f"the original leaf_add was called, but {reason}" in result.stderr


def test_missing_original_is_an_error_without_dlopen(host):
    host.compile("int main(void) {}", "plain")
    result = host.ctl("check", host.blueprint(interposed("plain")), status=None)
    assert result.returncode != 0
    assert "undefined symbol __real_leaf_add" in result.stderr


def test_warning_says_when_a_pattern_may_match_later(host):
    host.compile("int main(void) {}", "plain")
    for blueprint, applies in (("hide ^x$ host", True), ("hide ^x$ plain", False)):
        warning = host.ctl("check", host.blueprint(f"({blueprint})")).stderr
        assert "matches no symbol" in warning
        assert ("it will still apply to plugins" in warning) == applies


def test_rename_refs(host):
    other = c_source("int other(int x) { return x + 5; }")
    commands = "open ./plugin.so; call plugin_run; call leaf_add"
    for name, result in (("leaf_twice", "106"), ("leaf_add", "111")):
        blueprint = f'(merge {other} (rename-refs "^{name}$" "other" host))'
        assert answers(host, blueprint, commands) == ["ok", result, "11"]


def test_renamed_reference_takes_the_default_version(host):
    # Only the newer realpath allocates its result.
    source = 'char* resolve(const char*, char*); int run(int x) { return !!resolve("/", 0); }'
    library(host, source, "paths.so")
    blueprint = '(rename-refs "^resolve$" "realpath" host)'
    assert answers(host, blueprint, "open ./paths.so; call run") == ["ok", "1"]


def test_rename_and_copy_as(host):
    add_versions(host)
    commands = "open ./plugin.so; call plugin_run; call leaf_twice; call twig_twice"
    assert answers(host, '(rename "^leaf" "twig" host)', commands) == ["ok", "121", "absent", "21"]
    assert answers(host, '(copy-as "^leaf" "twig" host)', commands) == ["ok", "121", "21", "21"]


def test_hide_and_freeze(host):
    commands = "open ./plugin.so; call plugin_run; call leaf_add"
    assert answers(host, '(hide "^leaf_add" host)', commands) == ["ok", "121", "absent"]
    (error,) = answers(host, '(hide "^leaf_twice" host)', "open ./plugin.so")
    assert "undefined symbol: leaf_twice" in error

    library(host, "int leaf_add(int x) { return 0; }", "rival.so")
    commands = "global ./rival.so; open ./plugin.so; call plugin_run"
    assert answers(host, "host", commands)[-1] == "100"
    assert answers(host, '(freeze "^leaf_add" host)', commands)[-1] == "121"


def test_show_and_project_leave_plugins_alone(host):
    extra = c_source("int plugin_extra(int x) { return 3; }")
    for operator in ("show", "project"):
        blueprint = f'({operator} "^([^p]|.[^l]|pl[^u])" (merge host {extra}))'
        commands = "default plugin_extra; open ./plugin.so; call plugin_run"
        assert answers(host, blueprint, commands) == ["absent", "ok", "121"]


def test_within_narrows_to_one_plugin(host):
    commands = "open ./plugin.so; call plugin_run"
    result = run(host, '(within "^libleaf" (trace-calls "." it) host)', commands)
    assert traced(result) == ["leaf_twice", "leaf_add", "leaf_add"]
    blueprint = f'(within "^libleaf" {interposed("it")} host)'
    assert answers(host, blueprint, commands + "; call wrapper_calls") == ["ok", "2121", "2"]


@pytest.mark.parametrize("has_versions", [False, True])
def test_within_replaces_a_plugin(host, has_versions):
    if has_versions:
        add_versions(host)
    (host.dir / "other").mkdir()
    host.compile("int helper(void) { return 40; }", "other/libhelper.so")
    source = "int helper(void); int leaf_twice(int x) { return helper() + x; }"
    host.compile(source, "other/libnew.so", "-Lother", "-lhelper", "-Wl,-rpath,$ORIGIN")
    commands = "open ./plugin.so; call plugin_run; call leaf_add"
    for replacement in ("other/libnew.so", c_source("int leaf_twice(int x) { return 40 + x; }")):
        blueprint = f'(trace-calls "^leaf_" (within "^libleaf" {replacement} host))'
        result = run(host, blueprint, commands)
        assert result.stdout.split() == ["ok", "141", "absent"]
        assert traced(result) == ["leaf_twice"]


def test_within_removes_a_plugin(host):
    (error,) = answers(host, '(within "^libleaf" (list) host)', "open ./plugin.so")
    assert "undefined symbol: leaf_twice" in error


def test_plugin_yields_to_merged_objects(host):
    stub = quoted(r".globl \0; .type \0, @function; \0: mov $9, %eax; ret")
    commands = "open ./plugin.so; call plugin_run; call leaf_twice"
    blueprint = f'(merge host (stubs "^leaf_twice$" {stub} host))'
    assert answers(host, blueprint, commands) == ["ok", "109", "9"]


def test_within_puts_a_library_in_front_of_a_plugin(host):
    library(host, "int leaf_add(int x) { return x + 3; }", "libpatch.so")
    blueprint = '(within "^libleaf" (override it libpatch.so) host)'
    assert answers(host, blueprint, "open ./plugin.so; call plugin_run") == ["ok", "107"]


@pytest.mark.parametrize(
    ("replacement", "reason"),
    [
        ('(initializers "late" it)', "cannot apply to the plugin"),
        ('(trace-calls "^leaf_" (specialize "deep" it))', '"deep" cannot apply to the plugin'),
        ('(hide "^puts$" (merge it /lib/libc))', "together with the plugin"),
    ],
)
def test_what_a_plugin_cannot_have_is_refused(host, replacement, reason):
    (error,) = answers(host, f'(within "^libleaf" {replacement} host)', "open ./plugin.so")
    assert reason in error


def test_stopped_daemon_is_started_again(own_host):
    running = Running(own_host, '(hide "^leaf_add" host)')
    own_host.ctl("stop")
    assert running.ask("open ./plugin.so") == "ok"
    assert running.ask("call leaf_add") == "absent"
    assert running.ask("call plugin_run") == "121"
    assert own_host.daemon_pids()


def test_dlopen_fails_without_a_daemon_only_where_an_operator_applies(own_host):
    library(own_host, "int entry(int x) { return 5; }", "unaffected.so")
    running = Running(own_host, '(forbid "^leaf_" host)')
    keep_daemon_from_starting(own_host)
    error = running.ask("open ./plugin.so")
    assert "libleaf.so" in error and "daemon" in error
    assert running.ask("open ./unaffected.so") == "ok"
    assert running.ask("call entry") == "5"


@pytest.mark.parametrize(
    ("blueprint", "decades"),
    [
        ("(fake-time 0 host)", "0"),
        ("(count-allocations (fake-time 400000000 host))", "1"),
        ('(forbid "^unlink$" (fake-time 700000000 host))', "2"),
    ],
)
def test_operators_of_the_global_scope_need_no_daemon(own_host, blueprint, decades):
    source = """#include <stdlib.h>
        #include <time.h>
        #include <unistd.h>
        void* kept;
        int decades(int x) { kept = malloc(4321); return x ? time(0) / 315360000 : unlink(""); }"""
    library(own_host, source, "clock.so")
    running = Running(own_host, blueprint)
    keep_daemon_from_starting(own_host)
    assert running.ask("open ./clock.so") == "ok"
    assert running.ask("call decades") == decades
    running.process.communicate()
    if "count-allocations" in blueprint:
        (report,) = own_host.dir.glob("allocations.*.txt")
        assert any("4321" in line and "decades" in line for line in report.read_text().splitlines())


def test_edited_blueprint_gives_a_running_program_no_view(host):
    running = Running(host, '(hide "^leaf_add" host)')
    host.blueprint('(hide "^leaf_" host)')
    assert "has changed since the program started" in running.ask("open ./plugin.so")
    host.blueprint('(hide "^leaf_add" host) ; as it was')
    assert running.ask("open ./plugin.so") == "ok"
    assert running.ask("call leaf_add") == "absent"


def test_rebuilt_plugin_gets_a_new_view(host):
    running = Running(host, '(rename "^leaf" "twig" host)')
    for added in (1, 2, 3):
        library(host, f"int leaf_add(int x) {{ return x + {added}; }}", "libleaf.so")
        assert running.ask("open ./libleaf.so") == "ok"
        assert running.ask("call twig_add") == str(1 + added)
        assert running.ask("close ./libleaf.so") == "gone"


def test_view_is_made_again_after_the_store_is_emptied(own_host):
    running = Running(own_host, '(count-calls "^leaf_" host)')
    for _ in range(2):
        assert running.ask("open ./plugin.so") == "ok"
        assert running.ask("call plugin_run") == "121"
        assert running.ask("close ./plugin.so") == "gone"
        derived = [file for file in own_host.cache.glob("**/derived/*") if file.is_file()]
        assert derived
        for file in derived:
            file.unlink()
