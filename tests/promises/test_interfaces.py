"""A program that works with one release works with every later one.

Each file in `recorded` has a line for each thing that is promised. Facts about it may follow `=>`, and a release may
add facts as it may add lines.
"""

import importlib.util
import os
from pathlib import Path

import command_api
import plugin_api
import pytest
import python_api
import rust_api

ROOT = Path(__file__).parents[2]
RECORDED = Path(__file__).parent / "recorded"
BEFORE_FACTS = " => "


def binary():
    return os.environ.get("NDGRAPH_BINARY") or pytest.skip("NDGRAPH_BINARY does not name the command")


def python_package():
    if importlib.util.find_spec("ndgraph") is None or importlib.util.find_spec("torch") is None:
        pytest.skip("the Python package and PyTorch are not both installed")
    return python_api.promises()


INTERFACES = {
    "rust": lambda: rust_api.promises(ROOT),
    "python": python_package,
    "plugin": lambda: plugin_api.promises(ROOT / "include/ndgraph_plugin.h"),
    "ops": lambda: command_api.ops(binary()),
    "flags": lambda: command_api.flags(binary(), ROOT),
}


def read(text):
    lines = (line.partition(BEFORE_FACTS) for line in text.splitlines())
    return {subject: facts.split() for subject, _, facts in lines}


def write(promises):
    lines = (
        subject + (BEFORE_FACTS + " ".join(facts) if facts else "") for subject, facts in promises.items()
    )
    return "".join(f"{line}\n" for line in sorted(lines))


def beyond(these, those):
    """What `these` promise and `those` do not."""
    return {
        subject: extra
        for subject, facts in these.items()
        if (extra := [fact for fact in facts if fact not in those.get(subject, [])]) or subject not in those
    }


@pytest.mark.parametrize("interface", INTERFACES)
def test_an_interface_is_as_recorded(interface, request):
    file, present = RECORDED / f"{interface}.txt", INTERFACES[interface]()
    recorded = read(file.read_text(encoding="utf-8"))
    if broken := beyond(recorded, present):
        pytest.fail(
            f"These are gone or changed, which breaks programs that use them:\n\n{write(broken)}\n"
            f"Put them back. If no release has had them yet, delete them from {file.relative_to(ROOT)} instead.",
            pytrace=False,
        )
    if request.config.getoption("record"):
        file.write_text(write(present), encoding="utf-8")
    elif added := beyond(present, recorded):
        pytest.fail(
            f"These are new, and every later release will have to keep them:\n\n{write(added)}\n"
            "If you mean that, run `pytest tests/promises --record` and commit the change.",
            pytrace=False,
        )


def test_the_rust_api_names_only_types_that_a_user_can_name():
    assert rust_api.unexported_types(ROOT) == {}


def test_a_lost_line_or_fact_is_noticed():
    old = read("add\nrelu input 0 => x float16 float32\nexp => exp2\n")
    new = read("relu input 0 => x float32 int8\nexp => exp2 exp10\nlog\n")
    assert write(beyond(old, new)) == "add\nrelu input 0 => float16\n"
    assert write(beyond(new, old)) == "exp => exp10\nlog\nrelu input 0 => int8\n"
