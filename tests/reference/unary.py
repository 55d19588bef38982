"""Functions of one array: mathematics, activations and casts."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from cases import Cases

inf, nan = np.inf, np.nan
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
ORDINARY = [-6.5, -2.5, -1.0, -0.5, 0.0, 0.3, 0.5, 1.0, 1.5, 2.5, 7.0]
EXTREME = [nan, inf, -inf, 1e30, -1e30, 1e4, -1e4, 88.5, 89.2, -89.2, -104.0, 20.0, -20.0, 1e-40]

NAMED_AS_IN_TORCH = """abs neg square floor ceil round reciprocal sqrt rsqrt exp expm1 log log1p sin cos tan
asin acos atan sinh cosh tanh asinh acosh atanh erf erfc isnan isinf isfinite"""
MATHEMATICS = {name: getattr(torch, name) for name in NAMED_AS_IN_TORCH.split()} | {
    "cube": lambda x: x**3,
    "sign": lambda x: torch.tensor(np.sign(x.numpy())),
    "identity": torch.clone,
}

ACTIVATIONS = {
    "relu": F.relu,
    "relu6": F.relu6,
    "lrelu": F.leaky_relu,
    "elu": F.elu,
    "selu": F.selu,
    "sigmoid": torch.sigmoid,
    "log_sigmoid": F.logsigmoid,
    "swish": F.silu,
    "mish": F.mish,
    "softplus": partial(F.softplus, threshold=100),
    "softsign": F.softsign,
    "hardsigmoid": lambda x: (0.2 * x + 0.5).clamp(0, 1),
    "hardswish": F.hardswish,
    "hardtanh": F.hardtanh,
    "gelu": lambda x: x * torch.special.ndtr(x),
}


def add_rounded(cases, op, function, values, like, **options):
    """The expected value is computed in float64 and rounded once."""
    x = torch.tensor(values, dtype=torch.float64).to(like)
    y = function(x.double())
    cases.add(op, [x], [y.to(like) if y.is_floating_point() else y], **options)


def functions(cases):
    for op, function in (MATHEMATICS | ACTIVATIONS).items():
        for like in FLOATS:
            values = ORDINARY + EXTREME if like.itemsize > 2 else ORDINARY[::2] + [nan, -inf, 6e4]
            add_rounded(cases, op, function, values, like)
    for op, function, args in [
        ("gelu", partial(F.gelu, approximate="tanh"), {"approximate": "tanh"}),
        ("lrelu", partial(F.leaky_relu, negative_slope=3), {"alpha": 3}),
        ("elu", partial(F.elu, alpha=0.5), {"alpha": 0.5}),
        ("relu", partial(torch.clamp, min=0.4), {"cutoff": 0.4}),
        ("hardsigmoid", F.hardsigmoid, {"alpha": 1 / 6}),
        ("clip_by_value", partial(torch.clamp, min=-1, max=0.4), {"min": -1, "max": 0.4}),
        ("clip_by_value", partial(torch.clamp, min=2, max=1), {"min": 2, "max": 1}),
        ("clip_by_value", partial(torch.clamp, max=1), {"max": 1}),
    ]:
        add_rounded(cases, op, function, ORDINARY + EXTREME, torch.float32, **args)
    ties = [0.49999997, -0.5, 3.5, 4.5, -4.5, 8388607.5, 8388609.0]
    add_rounded(cases, "round", torch.round, ties, torch.float32, slack=0.0)


def tiny_results(cases):
    """The slack shrinks with the result, so that these check relative accuracy."""
    near_zero = ["expm1", "log1p", "sin", "sinh", "tanh", "asinh", "atanh", "erf", "elu", "gelu"]
    tails = [("exp", -80), ("erfc", 6), ("sigmoid", -40), ("softplus", -40), ("log_sigmoid", 40)]
    for op, value in [(op, -1e-9) for op in near_zero] + tails + [("swish", -40), ("mish", -40)]:
        function = (MATHEMATICS | ACTIVATIONS)[op]
        size = function(torch.tensor(value, dtype=torch.float64)).abs().item()
        add_rounded(cases, op, function, [value], torch.float32, slack=size)
    by_tanh = partial(F.gelu, approximate="tanh")
    add_rounded(cases, "gelu", by_tanh, [-5.5], torch.float32, slack=1e-8, approximate="tanh")


def integers(cases):
    for dtype in ("int8", "uint8", "int64", "uint64"):
        info = np.iinfo(dtype)
        x = np.array([info.min, info.min + 1, 0, 3, 100, info.max], dtype)
        results = {"abs": np.abs(x), "neg": -x, "square": x * x, "cube": x * x * x, "sign": np.sign(x)}
        results |= {"floor": x, "ceil": x, "round": x, "relu": np.maximum(x, 0), "relu6": np.clip(x, 0, 6)}
        for op, y in results.items():
            cases.add(op, [x], [y])
        cases.add("clip_by_value", [x], [x])
        cases.add("clip_by_value", [x], [np.clip(x, -1000, 2**62 + 1)], min=-1000, max=2**62 + 1)


def saturated(value, dtype):
    info = np.iinfo(dtype)
    return 0 if np.isnan(value) else int(min(max(value, info.min), info.max))


def casts(cases):
    add = partial(cases.add, "cast", slack=0.0)
    values = [nan, inf, -inf, -0.9, 1.9, -129.0, 255.9, 256.0, 7e4, 2.0**31, -(2.0**31), 2.0**63, 2.0**64]
    for source in ("float16", "float32", "float64"):
        x = np.array(values).astype(source)
        add([x], [x.astype(bool)], dtype="bool")
        for dtype in INTEGERS:
            add([x], [np.array([saturated(value, dtype) for value in x.tolist()], dtype)], dtype=dtype)
    signed = np.array([-(2**63), -129, -1, 0, 256, 2**24 + 1, 2**53 + 1, 2**63 - 1], np.int64)
    # Rounding this to float64 first would leave a tie for float32.
    signed = np.append(signed, 2**60 + 2**36 + 1)
    for x in (signed, signed.astype(np.uint64), signed.astype(np.int8), signed != 0):
        for dtype in ("bool", "int8", "uint16", "int32", "uint64", "float16", "float32", "float64"):
            add([x], [x.astype(dtype)], dtype=dtype)
    # Ties, and values that going through float32 would turn into ties.
    x = np.array([2049, 2051, 2049 + 1e-9, 65519.999999, 65520, 2.0**-25, 2.0**-25 * (1 + 1e-12), nan])
    add([x], [x.astype(np.float16)], dtype="float16")
    wide = torch.tensor([257, 259, 257.01, 3.4e38, nan, -inf])
    add([wide], [wide.bfloat16()], dtype="bfloat16")


with Cases("unary") as cases, np.errstate(all="ignore"):
    for family in (functions, tiny_results, integers, casts):
        family(cases)
