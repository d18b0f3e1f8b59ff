"""Installs builds from conda-forge into a folder: install_conda.py FOLDER NAME=VERSION=BUILD...

Their dependencies are left out, because conda's libstdc++ would be loaded in place of the system's.
With --licences before FOLDER, only each build's licence is written, as NAME=VERSION=BUILD.txt.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

from rattler import Gateway, PrefixRecord, RepoDataRecord, install


async def find_build(gateway: Gateway, spec: str) -> RepoDataRecord:
    name, version, build = spec.split("=")
    exact = f"{name} =={version} {build}"
    for records in await gateway.query(["conda-forge"], ["linux-64"], [exact], recursive=False):
        for record in records:
            return record
    sys.exit(f"conda-forge has no {spec}")


async def add_builds(folder: Path, specs: list[str]) -> None:
    gateway = Gateway()
    wanted = [await find_build(gateway, spec) for spec in specs]
    present = [PrefixRecord.from_path(path) for path in folder.glob("conda-meta/*.json")]
    # The installer removes every package that it is neither given nor told to ignore.
    others = {record.name.normalized for record in present}
    others -= {record.name.normalized for record in wanted}
    await install(wanted, folder, ignored_packages=others, show_progress=False)


async def add_licences(folder: Path, specs: list[str]) -> None:
    """A package's licences are not installed with it, but stay where it was unpacked."""
    folder.mkdir(parents=True, exist_ok=True)
    for spec in specs:
        with tempfile.TemporaryDirectory() as prefix:
            await add_builds(Path(prefix), [spec])
            (record,) = Path(prefix).glob("conda-meta/*.json")
            unpacked = PrefixRecord.from_path(record).extracted_package_dir
        paths = sorted(Path(str(unpacked), "info/licenses").rglob("*"))
        text = b"\n".join(path.read_bytes() for path in paths if path.is_file())
        if not text:
            sys.exit(f"{spec} comes without a licence")
        for other_version in folder.glob(f"{spec.split('=')[0]}=*"):
            other_version.unlink()
        partial = folder / f"{spec}.partial"
        partial.write_bytes(text)
        partial.replace(folder / f"{spec}.txt")


if __name__ == "__main__":
    if sys.argv[1] == "--licences":
        asyncio.run(add_licences(Path(sys.argv[2]), sys.argv[3:]))
    else:
        asyncio.run(add_builds(Path(sys.argv[1]), sys.argv[2:]))
