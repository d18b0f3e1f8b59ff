"""Builds, test suites, servers and virtual machines, each run natively and from images."""

import re
import shutil
import socket
import time
import unittest
import urllib.request
from pathlib import Path

from harness import SYSTEM_PATH, Sandbox, require, skip, wait_until
from measure import parse_options, print_table

TOOLCHAIN = ["cc", "c++", "gcc", "g++", "as", "ld", "ar", "ranlib", "make", "ninja", "cmake"]

PROJECT = {
    "sum.c": "int sum(int a, int b) { return a + b; }\n",
    "twice.c": "int twice(int a) { return 2 * a; }\n",
    "main.cc": '#include <cstdio>\nextern "C" int sum(int, int), twice(int);\n'
    'int main() { std::printf("%d\\n", twice(sum(20, 1))); }\n',
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.16)\nproject(demo C CXX)\n"
    "add_library(sum SHARED sum.c)\nadd_library(twice STATIC twice.c)\n"
    "add_executable(demo main.cc)\ntarget_link_libraries(demo sum twice)\n",
    "meson.build": "project('demo', 'c', 'cpp', default_options: ['debug=false'])\n"
    "executable('demo', 'main.cc',\n"
    "  link_with: [shared_library('sum', 'sum.c'), static_library('twice', 'twice.c')])\n",
}

NGINX_CONFIGURATION = """
daemon off; worker_processes 2; pid nginx.pid; error_log stderr;
events {}
http {
  access_log off; client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
  uwsgi_temp_path temp; scgi_temp_path temp;
  server { listen 127.0.0.1:PORT; root .; }
}
"""

JAVA = """
import java.util.stream.IntStream;
public class Main {
  static int depth(int n) { return depth(n + 1) + 1; }
  public static void main(String[] arguments) throws Exception {
    System.out.println(IntStream.range(0, 1000000).parallel().asLongStream().sum());
    try { depth(0); } catch (StackOverflowError error) { System.out.println("overflow"); }
    System.out.println(new ProcessBuilder("/bin/true").start().waitFor());
  }
}
"""

JAVASCRIPT = """
const { Worker } = require('worker_threads');
console.log(require('crypto').createHash('sha256').update('omos').digest('hex'), process.execPath);
console.log(require('child_process').execFileSync(process.execPath, ['-p', '6 * 7']).toString());
new Worker('require("worker_threads").parentPort.postMessage(1)', { eval: true })
  .on('message', console.log);
"""


class Way:
    """Runs programs natively, or from images."""

    def __init__(self, box, from_images):
        self.box = box
        self.from_images = from_images
        self.launcher = [box.omos] if from_images else []

    def run(self, program, *arguments, **options):
        return self.box.run(*self.launcher, require(program), *arguments, **options).stdout

    def serve(self, port, *command):
        server = self.box.start(*self.launcher, *command)

        def listens():
            assert server.poll() is None, server.communicate()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_until(listens, "the server")
        return server


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def build_project(way, *steps):
    box = way.box
    for name, text in PROJECT.items():
        box.write(name, text)
    if way.from_images:
        box.ctl("wrap", *map(require, TOOLCHAIN), "--into", box.dir / "bin", "--allow-compiler")
    # CC keeps meson from choosing ccache.
    env = {"PATH": f"{box.dir}/bin:{SYSTEM_PATH}", "CC": "cc", "CXX": "c++"}
    for step in steps:
        box.run(*step.split(), env=env)
    assert not way.from_images or box.ctl_json("stats")["hits"] > 0, "no wrapper was used"
    result = box.run("out/demo").stdout, (box.dir / "out/demo").read_bytes()
    shutil.rmtree(box.dir / "out")
    return result


def cmake(way):
    return build_project(way, "cmake -S . -B out", "cmake --build out -j 2")


def meson(way):
    require("meson")
    return build_project(way, "meson setup out", "ninja -C out")


def cpython(way):
    require("/usr/lib/python3.11/test/test_ssl.py")
    # Without -u, the suite uses no network beyond loopback.
    topics = ["test_ctypes", "test_threading", "test_signal", "test_subprocess", "test_ssl"]
    output = way.run("python3.11", "-m", "test", "-v", *topics, status=None, timeout=1800)
    counts = re.findall(r"^Ran (\d+) tests", output, re.MULTILINE)
    assert len(counts) >= len(topics), output[-2000:]
    return counts, sorted(set(re.findall(r"^(?:FAIL|ERROR): .*", output, re.MULTILINE)))


def redis(way):
    # The server is redis-check-rdb under another name. Its own package would start a service.
    program = way.box.dir / "redis-server"
    program.unlink(missing_ok=True)
    program.symlink_to(require("redis-check-rdb"))
    port = free_port()
    server = way.serve(port, program, "--bind", "127.0.0.1", "--port", str(port), "--save", "")
    address = ["-h", "127.0.0.1", "-p", str(port)]
    way.run("redis-benchmark", *address, "-q", "-n", "20000", "-t", "set,get,incr,lpush")
    queries = ["get counter:__rand_int__", "llen mylist", "bgsave"]
    answers = [way.run("redis-cli", *address, *query.split()) for query in queries]
    wait_until((way.box.dir / "dump.rdb").exists, "the forked child's snapshot")
    (way.box.dir / "dump.rdb").unlink()
    server.terminate()
    return answers, server.wait()


def find_nginx(box):
    """The installed nginx, or Debian's unpacked here, since installing it would start a service."""
    unpacked = box.dir / "package/usr/sbin/nginx"
    if installed := shutil.which("nginx", path=SYSTEM_PATH):
        return installed
    if not unpacked.exists():
        if box.run(require("apt-get"), "download", "nginx", status=None).returncode:
            skip("nginx is not installed and cannot be downloaded")
        box.run("dpkg-deb", "-x", *box.dir.glob("nginx*.deb"), "package")
    return unpacked


def nginx(way):
    box, port = way.box, free_port()
    box.write("page", "hello\n" * 1000)
    configuration = box.write("nginx.conf", NGINX_CONFIGURATION.replace("PORT", str(port)))
    server = way.serve(port, find_nginx(box), "-p", box.dir, "-c", configuration, "-e", "stderr")
    try:
        children = Path(f"/proc/{server.pid}/task/{server.pid}/children")
        wait_until(lambda: len(children.read_text().split()) == 2, "two workers")
        client = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        pages = [client.open(f"http://127.0.0.1:{port}/page").read() for _ in range(500)]
    finally:
        server.terminate()  # a killed master would leave its workers
        status = server.wait()
    return pages, status


def java(way):
    way.run("javac", way.box.write("Main.java", JAVA))
    return way.run("java", "Main")


def node(way):
    return way.run("node", "-e", JAVASCRIPT)


WORKLOADS = {work.__name__: work for work in (cmake, meson, cpython, redis, nginx, java, node)}


def compare(work):
    with Sandbox(unprivileged=True) as box:
        native = work(Way(box, from_images=False))
        image = work(Way(box, from_images=True))
        assert image == native, f"{image!r:.1500}\nbut natively\n{native!r:.1500}"
        stats = box.ctl_json("stats")
        assert stats["builds"] > 0
        return "same", stats["builds"], stats["hits"]


def main():
    options = parse_options(
        __doc__,
        add_arguments=lambda p: p.add_argument("--only", action="append", choices=WORKLOADS),
    )
    rows = []
    for name in options.only or (["redis"] if options.quick else WORKLOADS):
        start = time.monotonic()
        try:
            row = compare(WORKLOADS[name])
        except unittest.SkipTest as reason:
            row = f"skipped: {reason}", "", ""
        except AssertionError as failure:
            print(f"{name}: {failure}\n")
            row = "FAILED", "", ""
        rows.append([name, *row, f"{time.monotonic() - start:.0f}"])
    print_table(["Work", "Against native", "Images", "Hits", "Seconds, both ways"], rows)
    if any(row[1] == "FAILED" for row in rows):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
