"""Shows that the random graphs can fail: plants each bug in a scratch copy of the source, and expects a seed to
fail that passes without it."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
SEEDS_AT_ONCE, MOST_SEEDS = 64, 3000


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
        "graph/src/plan/fuse/merge.rs",
        "position(|known| is_same_view(known, &input, rank))",
        "position(|known| known.storage == input.storage)",
    ),
    Bug(
        "the arena frees the wrong end of a gap that it has split",
        "graph/src/plan/arena.rs",
        "then_some((offset + bytes, Gap",
        "then_some((offset, Gap",
    ),
    Bug(
        "the layer norm kernel drops the bias of halves",
        "kernels/src/reduce/rows/normalizers/cpu.rs",
        "bias.map(|bias| T::widened(",
        "bias.filter(|_| size_of::<T>() > 2).map(|bias| T::widened(",
    ),
    Bug(
        "the scan kernel never reverses columns, in any dtype or mode",
        "kernels/src/reduce/scan/cpu.rs",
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


def fails(bug, binaries, seeds):
    command, variables = bug.hunt(binaries, f"{seeds.start}..{seeds.stop}")
    return (
        subprocess.run(command, env=os.environ | variables, check=False, capture_output=True).returncode != 0
    )


def first_failing_seed(bug, binaries):
    """As a range. It is found by halving, since a bug may end the process before it names a seed."""
    batches = (range(first, first + SEEDS_AT_ONCE) for first in range(0, MOST_SEEDS, SEEDS_AT_ONCE))
    seeds = next((batch for batch in batches if fails(bug, binaries, batch)), [])
    while len(seeds) > 1:
        first, second = seeds[: len(seeds) // 2], seeds[len(seeds) // 2 :]
        seeds = first if fails(bug, binaries, first) else second
    return seeds if seeds and fails(bug, binaries, seeds) else None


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
        is_caught = seed and not fails(bug, sound, seed)
        print(f"caught by seed {seed.start}:" if is_caught else "MISSED:", bug.name, flush=True)
        missed += not is_caught
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
