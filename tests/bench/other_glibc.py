"""Runs the tests of binding, state, identity, capture and plugins on another release's glibc."""

import sys
from pathlib import Path

import pytest
from harness import ROOT, Sandbox
from measure import parse_options
from private_apt import private_apt

LIBRARIES = "usr/lib/x86_64-linux-gnu"
TOPICS = ["state", "binding", "identity"]


def add_arguments(parser):
    parser.add_argument("--root", type=Path, help="a folder with that glibc, as debootstrap makes")
    parser.add_argument("--suite", default="trixie", help="or the Debian release to download from")


def download(box, suite):
    """Unpacks the release's libc6 from the system's Debian mirror."""
    if not (apt := private_apt(box, "deb", suite)):
        raise SystemExit("no Debian mirror is configured; give --root")
    box.run(*apt, "download", f"libc6/{suite}")
    box.run("dpkg-deb", "-x", *box.dir.glob("libc6*.deb"), "root")
    return box.dir / "root"


def link_programs_against(folder):
    """Makes every program that the tests compile use the ld.so and libraries in `folder`."""
    plain_compile = Sandbox.compile
    interpreter = f"-Wl,--dynamic-linker={folder}/ld-linux-x86-64.so.2"

    def compile_for_folder(box, source, name="program", *flags, **options):
        return plain_compile(
            box, source, name, *flags, interpreter, f"-Wl,-rpath,{folder}", **options
        )

    Sandbox.compile = compile_for_folder


def main():
    options = parse_options(__doc__, add_arguments=add_arguments)
    with Sandbox() as box:
        box.root.chmod(0o755)  # some tests run as another user
        box.dir.chmod(0o755)
        folder = (options.root or download(box, options.suite)).resolve() / LIBRARIES
        print(box.run(folder / "ld-linux-x86-64.so.2", "--version").stdout.splitlines()[0])
        link_programs_against(folder)
        topics = TOPICS[:1] if options.quick else TOPICS
        files = [str(ROOT / f"tests/e2e/test_conformance_{topic}.py") for topic in topics]
        others = [] if options.quick else ["capture", "plugin_meaning", "plugin_profilers"]
        files += [str(ROOT / f"tests/e2e/test_{name}.py") for name in others]
        sys.exit(
            pytest.main(["--tb=short", "-W", "ignore::pytest.PytestAssertRewriteWarning", *files])
        )


if __name__ == "__main__":
    main()
