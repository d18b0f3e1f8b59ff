"""Fetches from the system's Debian mirror, with an apt state that lies in the sandbox."""

from harness import Sandbox, require


def private_apt(box: Sandbox, kind: str, suite: str) -> list[str] | None:
    """An apt-get command whose one source is `kind`, deb or deb-src. None without a mirror."""
    apt = require("apt-get")
    sources = box.dir / "sources.list"
    settings = {
        "Dir::Etc::SourceList": sources,
        "Dir::Etc::SourceParts": "-",
        "Dir::State::Lists": box.dir / "lists",
        "Dir::Cache": box.dir / "lists",
        "Acquire::Retries": 3,
    }
    private = [apt, *(f"-o{name}={value}" for name, value in settings.items())]
    if not sources.exists():
        targets = box.run(apt, "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
        mirror = next((uri for uri in targets.stdout.split() if uri.endswith("/debian/")), None)
        if not mirror:
            return None
        sources.write_text(f"{kind} {mirror} {suite} main\n")
        (box.dir / "lists/partial").mkdir(parents=True)
        box.run(*private, "update")
    return private
