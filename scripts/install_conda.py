"""Installs builds from conda-forge into a folder: install_conda.py FOLDER NAME=VERSION=BUILD...

Their dependencies are left out, because conda's libstdc++ would be loaded in place of the system's.
"""

import asyncio
import sys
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


if __name__ == "__main__":
    asyncio.run(add_builds(Path(sys.argv[1]), sys.argv[2:]))
