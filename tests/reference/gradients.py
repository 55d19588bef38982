"""The gradients of arithmetic, activations, reductions, products and normalisations."""

from functools import partial

import torch
import torch.nn.functional as F
from cases import Cases

torch.manual_seed(0)
# These hold every activation's kinks, and values at which a careless formula overflows.
POINTS = [-200.0, -6.5, -3.0, -2.5, -1.0, -0.5, 0.0, 0.3, 1.0, 2.5, 3.0, 6.0, 7.0, 200.0]


def random(*shape, like=torch.float32):
    return torch.randn(shape, dtype=torch.float64).round(decimals=2).to(like)


def activations(cases):
    functions = {
        "relu": F.relu,
        "relu6": F.relu6,
        "lrelu": F.leaky_relu,
        "elu": F.elu,
        "selu": F.selu,
        "sigmoid": torch.sigmoid,
        "softplus": F.softplus,
        "softsign": F.softsign,
        "hardsigmoid": lambda x: F.hardtanh(0.2 * x + 0.5, 0, 1),
        "hardtanh": F.hardtanh,
        "tanh": torch.tanh,
        "identity": torch.clone,
        "cube": lambda x: x**3,
    }
    for op, function in functions.items():
        for like in (torch.float32, torch.float64):
            cases.add_bp(f"{op}_bp", function, [torch.tensor(POINTS, dtype=like)])
    cases.add_bp("elu_bp", partial(F.elu, alpha=0.5), [torch.tensor(POINTS)], alpha=0.5)
    cases.add_bp("lrelu_bp", partial(F.leaky_relu, negative_slope=3), [torch.tensor(POINTS)], alpha=3)


def kinks(cases):
    """Ops that have no `_bp` form, where finite differences cannot tell."""
    for op, function, args in [
        ("abs", torch.abs, {}),
        ("hardswish", F.hardswish, {}),
        ("log_sigmoid", F.logsigmoid, {}),
        ("swish", F.silu, {}),
        ("mish", F.mish, {}),
        ("gelu", F.gelu, {}),
        ("gelu", partial(F.gelu, approximate="tanh"), {"approximate": "tanh"}),
        # The slope of `torch.clamp` at its bounds was 1, and is 0 in PyTorch 2.16.
        ("clip_by_value", lambda x: x.where((x >= -1) & (x <= 3), x.clamp(-1, 3)), {"min": -1, "max": 3}),
    ]:
        x, dy = torch.tensor(POINTS, requires_grad=True), random(len(POINTS))
        dx = torch.autograd.grad(function(x), x, dy)
        cases.add(f"{op}.gradient", [x, None, dy], dx, wrt=[0], **args)


def arithmetic(cases):
    functions = {
        "add": torch.add,
        "subtract": torch.sub,
        "multiply": torch.mul,
        "divide": torch.div,
        "floordiv": lambda x, y: (x / y).floor(),
        "floormod": torch.remainder,
        "maximum": torch.maximum,
        "minimum": torch.minimum,
        "squared_difference": lambda x, y: (x - y) ** 2,
        "assign": lambda x, y: y.expand(2, 3, 4),
    }
    for op, function in functions.items():
        cases.add_bp(f"{op}_bp", function, [random(2, 1, 4), random(3, 1)])
    ties = [torch.tensor([1.0, 2, 3]), torch.tensor(2.0)]
    cases.add_bp("maximum_bp", torch.maximum, ties)
    cases.add_bp("minimum_bp", torch.minimum, ties)
    cases.add_bp("Pow_bp", torch.pow, [torch.tensor([[0.0], [0.5], [3]]), torch.tensor([0.0, 1, 2.5])])
    cases.add_bp("add_bp", torch.add, [random(0, 3), random(3)])


def reductions(cases):
    functions = {
        "sum": torch.sum,
        "mean": torch.mean,
        "max": torch.amax,
        "min": torch.amin,
        "norm1": partial(torch.linalg.vector_norm, ord=1),
        "norm2": torch.linalg.vector_norm,
        "norm_max": lambda x, **over: x.abs().amax(**over),
        "sqnorm": lambda x, **over: (x * x).sum(**over),
        "variance": partial(torch.var, correction=0),
        "stdev": partial(torch.std, correction=0),
        "logsumexp": torch.logsumexp,
    }
    add = partial(cases.add_bp, upstream_at=1)
    special = torch.tensor([[2.0, 2, -2], [0, 0, 0], [0, 3, -4], [0, 0, 5], [1, 2, 3]])
    for name, function in functions.items():
        op, x = f"reduce_{name}_bp", random(2, 3, 4, like=torch.float64)
        add(op, partial(function, dim=(0, 2), keepdim=True), [x], axes=[0, 2], keep_dims=True)
        add(op, partial(function, dim=1), [special], axes=[1])
    add("reduce_prod_bp", partial(torch.prod, dim=1), [special], axes=[1])
    add("reduce_prod_bp", torch.prod, [random(2, 3)])
    add("reduce_max_bp", lambda x, _: x.amax(1, keepdim=True), [random(2, 3), torch.tensor([1])])
    add("reduce_variance_bp", partial(torch.var, dim=0), [random(4, 2)], axes=[0], bias_corrected=True)
    add("reduce_stdev_bp", partial(torch.std, dim=0), [random(4, 2)], axes=[0], bias_corrected=True)


def products(cases):
    shapes = [((3, 4), (4, 2)), ((4,), (4,)), ((2, 3, 4), (4,)), ((4,), (2, 4, 3)), ((2, 1, 3, 4), (2, 4, 2))]
    for x, y in shapes:
        cases.add_bp("matmul_bp", torch.matmul, [random(*x), random(*y)])
    flags = {"transpose_x": True, "transpose_y": True, "transpose_result": True, "alpha": -0.5}
    cases.add_bp("matmul_bp", lambda x, y: (x.mT @ y.T).mT * -0.5, [random(2, 4, 3), random(5, 4)], **flags)
    cases.add_bp("xw_plus_b_bp", F.linear, [random(2, 3, 4), random(5, 4), random(5)], transpose_w=True)


def normalizations(cases):
    for op in ("softmax", "log_softmax"):
        cases.add_bp(f"{op}_bp", partial(getattr(torch, op), dim=1), [random(2, 3, 4) * 5], axis=1)
    x = random(2, 3, 4)
    cases.add_bp("layer_norm_bp", lambda x, *rest: F.layer_norm(x, (4,), *rest), [x, *random(2, 4)])
    cases.add_bp("layer_norm_bp", lambda x, gain: F.layer_norm(x, (4,), gain), [x, random(4)])
    cases.add_bp("layer_norm_bp", lambda x, *rest: F.group_norm(x, 1, *rest), [x, *random(2, 3)], axes=[1, 2])

    def batchnorm(x, mean, variance, gamma=1, beta=0):
        return (x - mean) / (variance + 1e-5).sqrt() * gamma + beta

    statistics = [random(4), random(4).abs() + 0.5]
    cases.add_bp("batchnorm_bp", batchnorm, [x, *statistics, *random(2, 4)])
    cases.add_bp("batchnorm_bp", batchnorm, [x, *statistics])
    cases.add("stop_gradient", [x], [x])


with Cases("gradients") as cases:
    for family in (activations, kinks, arithmetic, reductions, products, normalizations):
        family(cases)
