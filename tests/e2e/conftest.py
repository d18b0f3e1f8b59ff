"""Fixtures that give tests a sandbox: a scratch folder with its own socket, cache and daemon."""

import os

import pytest

pytest.register_assert_rewrite("harness")

from harness import Sandbox  # noqa: E402


def pytest_configure():
    """Some tests hand their files to another user, whom the caller's umask must not shut out."""
    os.umask(0o022)


@pytest.fixture
def box():
    """A sandbox for this test alone."""
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def session_box():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def shared_box(session_box):
    """A folder for this test, with the session's daemon and cache, for images that cost much."""
    with Sandbox(daemon_of=session_box) as sandbox:
        yield sandbox


@pytest.fixture
def user_box():
    """A sandbox whose commands run without privilege, even where the tests run as root."""
    with Sandbox(unprivileged=True) as sandbox:
        yield sandbox


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    """Adds the daemon's log to the report of a failed test."""
    report = (yield).get_result()
    if report.failed:
        for value in getattr(item, "funcargs", {}).values():
            if isinstance(value, Sandbox) and (log := value.log_tail()):
                report.sections.append(("daemon log", log))
