"""The dtype matrix against a caller's function."""

import re

import ndgraph
import numpy as np
import pytest
from ndgraph import ops


@ndgraph.register_op(samples=[[[3, 5]]])
def scaled_square(x, *, factor=2.0):
    return x * x * factor


def test_an_op_agrees_with_its_reference(device):
    assert ndgraph.check(scaled_square, device, reference=lambda x, factor: factor * x**2) == []
    assert ndgraph.check("scaled_square", device, reference=lambda x: 2 * x**2) == []


@pytest.mark.parametrize(
    ("op", "reference", "sample"),
    [
        ("tanh", np.tanh, [(2, 3)]),
        ("less", np.less, [(2, 3), (3,)]),
        ("reduce_sum", lambda x, axes: x.sum(tuple(axes)), [(4, 3), {"axes": [0]}]),
        ("clip_by_value", lambda x, min, max: np.where(x > max, max, x), [(4,), {"max": 1}]),
        ("split", lambda x, count: np.split(x, count), [(4, 3), {"count": 2}]),
    ],
)
def test_built_in_ops_agree_with_numpy(op, reference, sample):
    assert ndgraph.check(op, reference=reference, samples=[sample]) == []


def test_a_failure_says_where_it_is_and_how_to_rerun_it():
    options = {"reference": lambda x: 2 * x * abs(x), "samples": [np.array([[1.0, 2.0], [-3.0, -4.0]])]}
    assert ndgraph.check(scaled_square, samples=options["samples"]) == []
    failures = ndgraph.check(scaled_square, **options)
    (failure,) = (one for one in failures if "[bfloat16]" in one and "strided layout" in one)
    assert "element [1, 0] is 18.0, not -18.0" in failure
    rerun = eval(f"dict({re.search('rerun with `(.*)`', failure)[1]})")
    assert ndgraph.check(scaled_square, **options, **rerun) == [failure]


def test_a_fraction_does_not_pass_for_an_integer():
    options = {"samples": [[np.array([7]), np.array([2])]], "dtypes": ["int32", "int32"], "layout": "c"}
    assert ndgraph.check(ops.divide, reference=np.floor_divide, **options) == []
    assert "is 3.0, not 3.5" in ndgraph.check(ops.divide, reference=np.divide, **options)[0]


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (lambda x, factor: 1 / 0, "ZeroDivisionError"),
        (lambda x, factor: None, "expected an array"),
        (lambda x, factor: (), "gave 0 outputs"),
        (lambda x, factor: x[0], "the shape is [2, 3], not [3]"),
        (lambda x: 2 * x * x, "factor"),
    ],
)
def test_a_bad_reference_fails(reference, words):
    assert words in ndgraph.check(scaled_square, reference=reference, samples=[[(2, 3), {"factor": 3}]])[0]


def test_a_check_that_runs_nothing_is_an_error():
    with pytest.raises(ValueError, match="no case"):
        ndgraph.check(scaled_square, dtypes=["float32", "float32"])
    with pytest.raises(ValueError, match="strided"):
        ndgraph.check(scaled_square, layout="diagonal")
