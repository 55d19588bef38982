"""The ops and the flags, as the command lists them."""

import json
import re
import subprocess
from collections.abc import Collection
from pathlib import Path

from manual import Manual

OPTION = re.compile(r"^ +(?:(-\w), )?(--[\w-]+)( \[?<)?(.*(?:\n {10}.*)*)", re.MULTILINE)
DEFAULT = re.compile(r"\[default: (\S+)\]")
GROUPS = {
    "bool": ["bool"],
    "integer": [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)],
    "float": ["float16", "bfloat16", "float32", "float64"],
}


def output(*words: str) -> str:
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


def dtype_facts(dtypes: list[str]) -> list[str]:
    """Whole groups go by their names, to keep the lines short."""
    facts = []
    for group, members in GROUPS.items():
        present = [dtype for dtype in members if dtype in dtypes]
        facts += [group] if present == members else present
    return facts + [dtype for dtype in dtypes if not any(dtype in members for members in GROUPS.values())]


def ops(binary: str) -> dict[str, list[str]]:
    found = {}
    for op in json.loads(output(binary, "ops", "--json")):
        name = op["name"]
        # One fact, so that a new input or arg which every call must give counts as a change.
        needed = [one["name"] for one in op["inputs"] if not one["optional"]]
        needed += sorted(arg["name"] for arg in op["args"] if arg["required"])
        found[name] = [
            f"needs({','.join(needed)})",
            *(f"output{position}={output}" for position, output in enumerate(op["outputs"])),
            *(f"alias={alias}" for alias in op["aliases"]),
            *["gradient"] * (op["gradient"] == "yes"),
        ]
        for position, one in enumerate(op["inputs"]):
            found[f"{name} input {position} {one['name']}"] = (
                dtype_facts(one["dtypes"]) + ["repeated"] * one["repeated"]
            )
        for arg in op["args"]:
            # Spaces separate facts.
            default = json.dumps(arg["default"], separators=(",", ":")).replace(" ", r"\u0020")
            types = [one.replace(" ", "_") for one in arg["type"].split(" | ")]
            found[f"{name} arg {arg['name']}"] = types + [f"default={default}"] * (not arg["required"])
    return found


def options(command: str, text: str) -> dict[str, list[str]]:
    usage = re.findall(r"^Usage: (.*)", text, re.MULTILINE)[0].replace(" [OPTIONS]", "")
    found = {usage: []}
    for short, long, takes_value, rest in OPTION.findall(text):
        facts = [
            short,
            "value" if takes_value else "switch",
            *(f"default={one}" for one in DEFAULT.findall(rest)),
        ]
        found[f"{command} {long}"] = [fact for fact in facts if fact]
    return found


def flags(binary: str, root: Path) -> dict[str, list[str]]:
    text = output(binary, "--help")
    found = options("ndgraph", text)
    for command in re.findall(r"^  (?!help)([a-z]\S*) ", text, re.MULTILINE):
        found |= options(f"ndgraph {command}", output(binary, command, "--help"))
    for flag in "--precision", "--without":
        # The refusal of a value lists them all.
        refusal = subprocess.run(
            [binary, "run", flag, "?"], check=False, capture_output=True, text=True
        ).stderr
        found[f"values of {flag}"] = re.findall(r", only ([^;\n]+)", refusal)[0].split(", ")
    sources = [file for folder in ("src", "*/src") for file in root.glob(f"{folder}/**/*.rs")]
    names = {
        name for file in sources for name in re.findall(r'"(NDGRAPH_\w+)"', file.read_text(encoding="utf-8"))
    }
    return found | {f"environment {name}": [] for name in names}


def shown_flags(flags: Collection[str], manual: Manual) -> set[str]:
    def names(subject: str) -> list[str]:
        return re.findall(r"^ndgraph ([a-z]+)", subject) + re.findall(r"--[\w-]+$|NDGRAPH_\w+", subject)

    # It writes these two in their short forms.
    return {
        subject
        for subject in flags
        if all(name in ("--input", "--output") or manual.shows(name) for name in names(subject))
    }
