"""Arithmetic, comparisons and logic on arrays that broadcast together."""

import numpy as np
import torch
from cases import Cases

inf, nan = np.inf, np.nan


def truncating_divide(x, y):
    if np.result_type(x, y).kind == "f":
        return x / y
    return (x - np.fmod(x, y)) // y


ARITHMETIC = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "squared_difference": lambda x, y: np.square(x - y),
}
DIVISIONS = {"divide": truncating_divide, "floordiv": np.floor_divide, "floormod": np.mod, "fmod": np.fmod}
COMPARISONS = {"equals": np.equal, "not_equals": np.not_equal} | {
    name: getattr(np, name) for name in ("less", "less_equal", "greater", "greater_equal")
}


def add_table(cases, functions, rows, columns, dtype):
    """Every row's value against every column's."""
    x, y = np.array(rows, dtype)[:, None], np.array(columns, dtype)
    for op, function in functions.items():
        cases.add(op, [x, y], [function(x, y)])


def floats(cases):
    values = [nan, inf, -inf, 0.0, -1.0, 2.0, -7.5]
    functions = ARITHMETIC | DIVISIONS | {"pow": np.power, "atan2": np.arctan2}
    add_table(cases, COMPARISONS, values[:5], values[:5], "float32")
    add_table(cases, functions, values + [1.0, -0.0], values + [0.5], "float32")
    for dtype in ("float16", "float64"):
        add_table(cases, functions, [nan, -7.5, 6e4], [-2.0, 0.75, inf], dtype)
    add_table(cases, {"floormod": np.mod, "fmod": np.fmod}, [1e30, -1e10, -1e-10], [3.0, -0.1], "float32")


def floor_divisions(cases):
    """Quotients that round up to a whole number."""
    for dtype in ("float16", "float32", "float64"):
        functions = {"floordiv": np.floor_divide, "floormod": np.mod}
        add_table(cases, functions, [1.0, -1.0, 6.0, 0.9], [0.1, -0.1, 0.3, 0.2], dtype)
    x, y = torch.tensor([[1.0], [-6.0]]).bfloat16(), torch.tensor([0.1, -0.1, 0.2]).bfloat16()
    cases.add("floordiv", [x, y], [(x.float() // y.float()).bfloat16()])


def integers(cases):
    for dtype in ("int8", "float32"):
        functions = {"true_divide": np.true_divide, "true_pow": lambda x, y: (x * 1.0) ** y}
        add_table(cases, functions, [-7, 4, 100], [-1, 0, 8], dtype)
    for dtype in ("int8", "int32", "int64"):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        add_table(cases, ARITHMETIC | DIVISIONS, [low, -7, 0, 6, high], [low, -2, -1, 3], dtype)
        add_table(cases, {"pow": np.power}, [-3, 0, 7], [0, 1, 5, 63], dtype)
        x, y = torch.tensor(np.array([[-2], [-1], [1], [3]], dtype)), torch.tensor(np.array([-1, -2], dtype))
        cases.add("pow", [x, y], [x**y])
    for dtype in ("uint8", "uint64"):
        high = np.iinfo(dtype).max
        add_table(cases, ARITHMETIC | DIVISIONS | COMPARISONS, [0, 7, high - 1], [2, high], dtype)
    add_table(cases, COMPARISONS, [2**53, 2**53 + 1, -1], [2**53 + 1], "int64")


def bools(cases):
    logic = {f"boolean_{name}": getattr(np, f"logical_{name}") for name in ("and", "or", "xor")}
    counting = {op: ARITHMETIC[op] for op in ("add", "multiply", "maximum", "minimum")}
    add_table(cases, logic | counting | COMPARISONS, [False, True], [False, True], "bool")
    cases.add("boolean_not", [np.array([False, True])], [np.array([True, False])])


def promotion(cases):
    """PyTorch has our rule. It lacks the wider unsigned dtypes, where NumPy's rule for integers is ours."""
    pairs = """bool,int8 bool,float16 uint8,int8 uint8,int16 int64,float16 int32,float32 uint8,bfloat16
    float16,bfloat16 bfloat16,float32 float16,float64 int8,int64"""
    for pair in pairs.split():
        left, right = (getattr(torch, name) for name in pair.split(","))
        x, y = torch.tensor([0, 3, 200]).to(left), torch.tensor([[-2.5], [100]]).to(right)
        cond = torch.tensor([True, False, True])
        cases.add("add", [x, y], [x + y])
        cases.add("multiply", [y, x], [y * x])
        cases.add("less", [x, y], [x < y])
        cases.add("select", [cond, x, y], [torch.where(cond, x, y)])
    for left, right in [("uint16", "int8"), ("uint32", "int32"), ("uint8", "uint64"), ("uint32", "int64")]:
        x, y = np.array([0, np.iinfo(left).max], left), np.array([[-1], [9]]).astype(right)
        for op in ("subtract", "floordiv", "greater"):
            cases.add(op, [x, y], [(ARITHMETIC | DIVISIONS | COMPARISONS)[op](x, y)])


def selection(cases):
    cond, x, y = np.array([[True], [False]]), np.float32([nan, 1, inf]), np.float32(-2)
    cases.add("select", [cond, x, y], [np.where(cond, x, y)])
    values = np.float32([1.9, -2.9, 3])
    cases.add("assign", [np.zeros((2, 3), np.int32), values], [np.tile(values.astype(np.int32), (2, 1))])


def gradient_parts(cases):
    x, row = np.linspace(-2, 2, 6).reshape(2, 3), np.array([0.5, -1, 3])
    text = "v2 = tanh(v0); v3 = float64(0.5); v4 = mul(v2, v3); v5 = add(v4, v1)"
    cases.add("formula", [x, row], [np.tanh(x) * 0.5 + row], text=text)
    cases.add("unbroadcast", [x, row], [x.sum(0)])
    cases.add("unbroadcast", [x, x[:, :1]], [x.sum(1, keepdims=True)])


with Cases("binary") as cases, np.errstate(all="ignore"):
    for family in (floats, floor_divisions, integers, bools, promotion, selection, gradient_parts):
        family(cases)
