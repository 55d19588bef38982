"""What editors read: the stubs of the ops, and the schema of graph files."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_stubs_are_the_registrys():
    # In a process of its own, since other tests add ops.
    written = subprocess.check_output([sys.executable, "-m", "ndgraph._stubs"], text=True)
    is_current = written == (ROOT / "python/ndgraph/ops.pyi").read_text()
    assert is_current, "run `python -m ndgraph._stubs > python/ndgraph/ops.pyi`"


@pytest.fixture(scope="module")
def command():
    binary = Path(os.environ.get("NDGRAPH_BINARY", ROOT / "target/debug/ndgraph"))
    if not binary.is_file():
        pytest.skip("NDGRAPH_BINARY does not name the command")
    return lambda *words: subprocess.check_output([binary, *words])


@pytest.fixture(scope="module")
def validator(command):
    return pytest.importorskip("jsonschema").Draft7Validator(json.loads(command("schema")))


def test_every_example_fits_the_schema(validator, command, tmp_path):
    command("grad", ROOT / "examples/mlp.json", "--of", "y", "--wrt", "w1", "-o", tmp_path / "gradient.json")
    command("convert", ROOT / "tests/reference/models/residual.onnx", tmp_path / "converted.json")
    files = [
        *ROOT.glob("examples/**/*.json"),
        *ROOT.glob("tests/promises/stored/*/*.json"),
        *tmp_path.glob("*.json"),
    ]
    assert len(files) > 10
    for file in files:
        validator.validate(json.loads(file.read_text()))


@pytest.mark.parametrize(
    ("node", "is_valid"),
    [
        ({"op": "softmax", "args": {"axis": 0}}, True),
        ({"op": "ClipByValue", "args": {"min": "-inf", "max": None}}, True),
        ({"op": "sofmax"}, False),
        ({"op": "softmax", "args": {"axes": 0}}, False),
        ({"op": "softmax", "args": {"axis": "last"}}, False),
        ({"op": "gelu", "args": {"approximate": "roughly"}}, False),
        ({"op": "cast"}, False),
        ({"op": "relu", "input": ["x"]}, False),
        ({"op": "if", "then": {"outputs": ["x"]}}, False),
        ({"op": "if", "then": {"outputs": ["x"]}, "else": {"outputs": ["x"]}}, True),
    ],
)
def test_the_schema_knows_each_ops_args(validator, node, is_valid):
    graph = {
        "$schema": "ndgraph.schema.json",
        "ndgraph": 2,
        "nodes": [node | {"outputs": ["y"]}],
        "outputs": ["y"],
    }
    assert validator.is_valid(graph) == is_valid
