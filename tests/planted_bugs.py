"""Shows that the random graphs can fail: plants each bug in a scratch copy of the source, and expects a seed to
fail that passes without it."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
SEEDS_AT_ONCE, MOST_SEEDS = 100, 3000


def against_nodes(binaries, seeds):
    return [binaries / "suite", "random_graphs"], {"NDGRAPH_TEST_SEEDS": seeds}


def against_onnx_runtime(binaries, seeds):
    script = ROOT / "tests/models/random_graphs.py"
    return [sys.executable, script, "--binary", binaries / "ndgraph", "--seeds", seeds], {}


class Bug(NamedTuple):
    name: str
    path: str
    right: str
    wrong: str
    hunt: object = against_nodes


BUGS = [
    Bug(
        "fusion takes two views of one array for the same input",
        "graph/src/plan/fuse.rs",
        "position(|known| known == location)",
        "position(|known| known.storage == location.storage)",
    ),
    Bug(
        "the arena frees the wrong end of a gap that it has split",
        "graph/src/plan/arena.rs",
        "then_some((offset + bytes, Gap",
        "then_some((offset, Gap",
    ),
    Bug(
        "the layer norm kernel drops the bias of halves",
        "kernels/src/rows/cpu.rs",
        "bias.map(|bias| T::widened(",
        "bias.filter(|_| size_of::<T>() > 2).map(|bias| T::widened(",
    ),
    Bug(
        "the scan kernel never reverses columns, in any dtype or mode",
        "kernels/src/scan/cpu.rs",
        "if reverse { len - 1 - step } else { step }",
        "step",
        against_onnx_runtime,
    ),
]


def copy_source(scratch, bug=None):
    """Writes only the files that differ, so that Cargo rebuilds only what it must."""
    listing = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, check=True, capture_output=True, text=True)
    for name in listing.stdout.split("\0")[:-1]:
        content, copy = (ROOT / name).read_bytes(), scratch / name
        if bug and name == bug.path:
            content = content.replace(bug.right.encode(), bug.wrong.encode())
        if not copy.exists() or copy.read_bytes() != content:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)


def build(scratch, bug=None):
    """The folder that the suite and the command are put in."""
    copy_source(scratch, bug)
    binaries = scratch / "target" / ("planted" if bug else "sound")
    command = ["cargo", "test", "--test", "suite", "--no-run", "--message-format", "json-render-diagnostics"]
    messages = subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.PIPE, text=True).stdout
    binaries.mkdir(parents=True, exist_ok=True)
    for message in map(json.loads, messages.splitlines()):
        if message.get("executable"):
            shutil.copy(message["executable"], binaries / message["target"]["name"])
    return binaries


def run(bug, binaries, first, end):
    command, variables = bug.hunt(binaries, f"{first}..{end}")
    return subprocess.run(command, env=os.environ | variables, check=False, capture_output=True, text=True)


def first_failing_seed(bug, binaries):
    for first in range(0, MOST_SEEDS, SEEDS_AT_ONCE):
        ran = run(bug, binaries, first, first + SEEDS_AT_ONCE)
        if ran.returncode:
            seeds = re.findall(r"^seed (\d+)(?!\d|: ONNX's reference)", ran.stdout, re.MULTILINE)
            return min(map(int, seeds)) if seeds else sys.exit(f"{bug.name}: {ran.stdout}{ran.stderr}")
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scratch", type=Path, default=ROOT / "target/planted-bugs", help="is overwritten")
    parser.add_argument(
        "--dry-run", action="store_true", help="only checks that each bug still has its place"
    )
    options = parser.parse_args()
    for bug in BUGS:
        if (ROOT / bug.path).read_text().count(bug.right) != 1:
            sys.exit(f"{bug.path} must hold `{bug.right}` once")
    if options.dry_run:
        return 0
    scratch, missed = options.scratch.resolve(), 0
    if scratch == ROOT:
        sys.exit("the scratch folder cannot be the repository")
    sound = build(scratch)
    for bug in BUGS:
        seed = first_failing_seed(bug, build(scratch, bug))
        is_caught = seed is not None and run(bug, sound, seed, seed + 1).returncode == 0
        print(f"caught by seed {seed}:" if is_caught else "MISSED:", bug.name, flush=True)
        missed += not is_caught
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
