"""The configuration file, as people write it."""

import pytest

M = 1 << 20
DAY = 86400


def configure(box, text):
    return box.write(box.home / ".config/omos/config", text)


@pytest.mark.parametrize(
    "name, value, spellings",
    [
        ("disk-budget", 1536 * M, ["1.5G", "1.5 GB", "1.50gib", '" 1.5 Gi"', "1G 512M", "1536M"]),
        ("disk-budget", 512 * M, [".5G", "0.5 gigabytes", "512MiB", "512\u00a0MB", "+536870912"]),
        ("disk-budget", 1 << 60, ["unlimited", "1048576T"]),
        ("disk-budget", (1 << 60) - 1, [str((1 << 60) - 1)]),
        ("log-size", 1126, ["1.1K", "1126 bytes"]),
        ("idle-exit", 5400, ["90min", "90m", "1h30m", "1.5 hours", "1 hour, and 30 minutes"]),
        ("idle-exit", 360, ["0.1h", "360", "360 secs"]),
        ("idle-exit", 1, ["0.1s"]),
        ("idle-exit", 0, ["never", "Never", "off", "0", "0s"]),
        ("rerandomize-after", 14 * DAY, ["2w", "2 weeks", "14 days", "1w7d"]),
        ("build-time-limit", 1 << 31, ["never", "unlimited"]),
        ("max-builds", 8, ["8", "8.0", "08"]),
    ],
)
def test_values_as_people_write_them(box, name, value, spellings):
    for text in spellings:
        file = configure(box, f"{name} = {text}  # why\n")
        setting = box.ctl_json("config", name)
        assert (setting["value"], setting["origin"]) == (value, f"{file}:1"), text
    configure(box, f"{name} = {setting['text']}")
    assert box.ctl_json("config", name)["value"] == value


@pytest.mark.parametrize(
    "line, cause",
    [
        ("disk-budget = 1,5G", "comma in '1,5' is ambiguous"),
        ("disk-budget = 1,500M", "comma in '1,500' is ambiguous"),
        ("disk-budget = 1 500M", "not a size"),
        ("disk-budget = 1.500.000K", "not a size"),
        ("disk-budget = 1.5", "not a size"),
        ("disk-budget = -1G", "not a size"),
        ("disk-budget = 10%", "not a size"),
        ("disk-budget = 1e9", "not a size"),
        ("disk-budget = never", "not a size"),
        ("disk-budget =", "not a size"),
        ("disk-budget = 99999999999T", "too large"),
        ("idle-exit = 1h30", "not a time"),
        ("idle-exit = 1:30", "not a time"),
        ("idle-exit = 500ms", "not a time"),
        ("max-builds = 2.5", "whole number"),
        ("disk-budget 2G", "NAME = VALUE"),
        ("cache-dir = /var/cache", "OMOS_CACHE_DIR"),
    ],
)
def test_a_line_that_is_not_understood_is_named_and_changes_nothing(box, line, cause):
    file = configure(box, f"\n{line}\n")
    result = box.ctl("config")
    assert f"ignoring {file}:2: " in result.stderr and cause in result.stderr
    assert f"{file}:2" not in result.stdout


def test_commands_name_an_ignored_line_once_and_the_loader_never(box):
    configure(box, "disk-budget = plenty\nmemory-budget = 1.5G\n")
    for command in ("start", "stats", "config", "run true", "wrap true", "blueprints"):
        assert box.ctl(*command.split()).stderr.count("'plenty'") == 1, command
    doctor = box.ctl("doctor")
    assert (doctor.stdout + doctor.stderr).count("'plenty'") == 1
    assert box.launch("/usr/bin/true").stderr == ""
    assert box.ctl_json("stats")["memory_budget"] == 1536 * M


def test_config_names_a_variable_that_only_the_daemon_has(box):
    assert "OMOS_IDLE_EXIT" in box.ctl("start", env={"OMOS_IDLE_EXIT": "soon"}).stderr
    assert "the running daemon ignores OMOS_IDLE_EXIT" in box.ctl("config").stderr
