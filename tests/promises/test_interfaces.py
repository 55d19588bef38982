"""A program that follows one release's manual works with every later release.

Each file in `recorded` has a line for each thing that is promised. Facts about it may follow `=>`, and a release may
add facts as it may add lines. A line stays promised when a later manual no longer shows it.
"""

import importlib.util
import os
from pathlib import Path

import command_api
import plugin_api
import pytest
import python_api
import rust_api
from manual import Manual

ROOT = Path(__file__).parents[2]
RECORDED = Path(__file__).parent / "recorded"
BEFORE_FACTS = " => "


def binary():
    return os.environ.get("NDGRAPH_BINARY") or pytest.skip("NDGRAPH_BINARY does not name the command")


def python_package():
    if importlib.util.find_spec("ndgraph") is None or importlib.util.find_spec("torch") is None:
        pytest.skip("the Python package and PyTorch are not both installed")
    return python_api.interface()


def everything(subjects, _manual):
    return set(subjects)


# How to list each interface, and which part of it the manual shows. It lists every op, and links to the whole header.
INTERFACES = {
    "rust": (lambda: rust_api.interface(ROOT), rust_api.shown),
    "python": (python_package, python_api.shown),
    "plugin": (lambda: plugin_api.interface(ROOT / "include/ndgraph_plugin.h"), everything),
    "ops": (lambda: command_api.ops(binary()), everything),
    "flags": (lambda: command_api.flags(binary(), ROOT), command_api.shown_flags),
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
    file, (listing, shown) = RECORDED / f"{interface}.txt", INTERFACES[interface]
    present, recorded = listing(), read(file.read_text(encoding="utf-8"))
    if broken := beyond(recorded, present):
        pytest.fail(
            f"These are gone or changed, which breaks programs that use them:\n\n{write(broken)}\n"
            f"Put them back. If no release has had them yet, delete them from {file.relative_to(ROOT)} instead.",
            pytrace=False,
        )
    promised = {subject: present[subject] for subject in shown(present, Manual(ROOT)) | recorded.keys()}
    if request.config.getoption("record"):
        file.write_text(write(promised), encoding="utf-8")
    elif added := beyond(promised, recorded):
        pytest.fail(
            f"The manual shows these for the first time, and every later release will have to keep them:\n\n{write(added)}\n"
            "If you mean that, run `pytest tests/promises --record` and commit the change.",
            pytrace=False,
        )


def test_only_what_the_manual_shows_or_leads_to_is_promised(tmp_path):
    (tmp_path / "README.md").write_text("Use `Graph::load`, then `run`. Never save.")
    shown = [
        "Graph: pub struct Graph",
        "Graph: fn load(Pass) -> Plan",
        "op::Plan: pub struct Plan",
        "op::Plan: fn run(&self)",
        "Pass: variant DeadCode",
    ]
    others = ["Graph: fn save(&self) -> Tad", "Tad: fn run(&self)", "op::Plan: field len: usize"]
    assert rust_api.shown(shown + others, Manual(tmp_path)) == set(shown)


def test_a_lost_line_or_fact_is_noticed():
    old = read("add\nrelu input 0 => x float16 float32\nexp => exp2\n")
    new = read("relu input 0 => x float32 int8\nexp => exp2 exp10\nlog\n")
    assert write(beyond(old, new)) == "add\nrelu input 0 => float16\n"
    assert write(beyond(new, old)) == "exp => exp10\nlog\nrelu input 0 => int8\n"
