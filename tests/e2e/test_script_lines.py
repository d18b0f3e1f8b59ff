"""Which `#!` lines make a blueprint, and what `check` says of those that the kernel cannot run."""

import shutil

import pytest

BODY = "; says its arguments\n/usr/bin/echo\n"


@pytest.fixture
def box(shared_box):
    return shared_box


def script(box, line, body=BODY, name="script"):
    return box.write(name, line.format(omos=box.omos) + body, 0o755)


def starts(box, file):
    try:
        return box.run(file, "hi", status=None).stdout == "hi\n"
    except OSError:
        return False


@pytest.mark.parametrize(
    "line",
    [
        "#!{omos}\n",
        "#! {omos} \t\n",
        "#!/usr/bin/env omos\n",
        "#!/usr/bin/env -S omos\n",
        "#!/usr/bin/env -S omos\r\n",
        "#!/usr/bin/env -S -u X Y=1 {omos} --argv0 name\n",
    ],
)
def test_sound_lines_start_and_draw_no_warning(box, line):
    file = script(box, line)
    assert starts(box, file)
    assert box.ctl("check", file).stderr == ""
    assert box.run(file, "hi", env={"OMOS_DISABLE": "1"}).stdout == "hi\n"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("#!{omos}\r\n", "LF line ends"),
        ("#!{omos} \r\n", "LF line ends"),
        ("#!{omos}\r", "LF line ends"),
        ("#!/usr/bin/env omos\r\n", "LF line ends"),
        ("\ufeff#!{omos}\n", "byte-order mark"),
        ("#!/usr/bin/env omos --trap\n", "env -S"),
        ("#!omos\n", "not on PATH"),
        ("#!/absent/omos\n", "there is no program /absent/omos"),
        ("#!" + "/" * 255 + "{omos}\n", "255 bytes"),
    ],
)
def test_check_explains_a_line_that_the_kernel_cannot_run(box, line, words):
    file = script(box, line)
    assert not starts(box, file)
    assert words in box.ctl("check", file).stderr
    assert box.launch(file, "hi").stdout == "hi\n"


@pytest.mark.parametrize(
    ("line", "words"),
    [("\n#!{omos}\n", "very start"), (" #!{omos}\n", "very start"), ("#!/a b/omos\n", "a space")],
)
def test_check_refuses_a_misplaced_or_divided_line(box, line, words):
    assert words in box.ctl("check", script(box, line), status=126).stderr


@pytest.mark.parametrize(
    "line",
    [
        "#!/home/cosmos/bin/python\n",
        "#!/bin/sh -c omos\n",
        "#!/opt/omos/bin/python\n",
        "#!/usr/bin/omos-helper\n",
        "#!/usr/bin/env -S python omos\n",
        "#!/usr/bin/env -S -u omos python\n",
        "\ufeff#!/bin/sh\n",
    ],
)
@pytest.mark.parametrize("disabled", [None, "1"])
def test_other_scripts_are_no_blueprints(box, line, disabled):
    result = box.launch(script(box, line), "hi", status=126, env={"OMOS_DISABLE": disabled})
    assert "is a script for" in result.stderr


@pytest.mark.parametrize("kind", ["link", "copy"])
def test_the_loader_may_have_another_name(box, kind):
    box.launch("/usr/bin/true")  # a copy has no daemon beside it to start
    other = box.dir / "run"
    other.symlink_to(box.omos) if kind == "link" else shutil.copy(box.omos, other)
    file = script(box, f"#!{other}\n")
    assert starts(box, file)
    absent = {"OMOS_DISABLE": "1", "OMOS_SOCKET": "/absent/socket"}
    assert box.run(file, "hi", env=absent).stdout == "hi\n"


def test_a_line_with_a_name_means_that_name_everywhere(box):
    script(box, "#!{omos}\n", name="inner")
    file = script(box, "#!{omos} inner\r\n", "/usr/bin/false")
    assert starts(box, file)
    assert box.launch(file, "hi").stdout == "hi\n"
    assert box.ctl("check", script(box, "#!{omos} inner\n", "", "bare")).stderr == ""
