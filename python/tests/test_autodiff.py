"""Gradients through branches, loops, lists and other gradients, against PyTorch."""

import ndgraph
import numpy as np
import pytest
from ndgraph import ops

torch = pytest.importorskip("torch")
F = torch.nn.functional


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def leaf(array):
    return torch.tensor(array, requires_grad=True)


def close(got, expected):
    np.testing.assert_allclose(np.asarray(got), expected.detach().numpy(), rtol=1e-8, atol=1e-9)


def run(graph, device, **feeds):
    return {name: np.asarray(value.to("cpu")) for name, value in graph.compile(device).run(feeds).items()}


@pytest.mark.parametrize("sign", [1, -1])
def test_only_the_branch_that_ran_has_a_gradient(device, sign):
    graph = ndgraph.Graph()
    x, w = graph.input("x", "float64", ["n"]), graph.input("w", "float64", ["n"])
    # The logarithm's slope is not finite at the values that take the other branch.
    y = graph.cond(ops.reduce_sum(x) > 0, lambda: ops.log(x) * w, lambda: x * x)
    feeds = {"x": sign * np.array([1.0, 2.0, 0.5]), "w": normal(3)}
    got = run(graph.gradients(y, [x, w]), device, **feeds)

    x, w = map(leaf, feeds.values())
    total = (x.log() * w if sign > 0 else x * x + 0 * w).sum()
    for name, expected in zip(["x_grad", "w_grad"], torch.autograd.grad(total, [x, w]), strict=True):
        close(got[name], expected)


def growth(graph):
    """A recurrence that goes on until its state is large, with a branch in it."""
    x, w = graph.input("x", "float64", [1, 3]), graph.input("w", "float64", [3, 3])

    def step(h):
        return graph.cond(ops.reduce_sum(h) > 1, lambda: h * 1.3, lambda: h * 1.5 + ops.tanh(h @ w) * 0.1)

    return ops.sin(graph.while_loop(lambda h: ops.reduce_sum(h * h) < 50, step, x))


def torch_growth(h, w):
    while (h * h).sum() < 50:
        h = h * 1.3 if h.sum() > 1 else h * 1.5 + (h @ w).tanh() * 0.1
    return h.sin().sum() + 0 * w.sum()


@pytest.mark.parametrize("scale", [0.01, 1, 100])
def test_a_loop_whose_trip_count_depends_on_data_has_two_derivatives(device, scale, tmp_path):
    graph = ndgraph.Graph()
    first = graph.gradients(growth(graph), ["x", "w"])
    first.save(tmp_path / "first.json")
    first = ndgraph.Graph.load(tmp_path / "first.json")
    feeds = {"x": abs(normal(1, 3)) * scale, "w": normal(3, 3)}
    x, w = map(leaf, feeds.values())
    dx, dw = torch.autograd.grad(torch_growth(x, w), [x, w], create_graph=True)
    got = run(first, device, **feeds)
    close(got["x_grad"], dx)
    close(got["w_grad"], dw)

    second = first.gradients(first["x_grad"] * first["x_grad"], ["x", "w"])
    got = list(run(second, device, **feeds).values())
    expected = torch.autograd.grad((dx * dx).sum() + 0 * w.sum(), [x, w])
    close(got[1], expected[0])
    close(got[2], expected[1])


def test_nested_loops_and_lists(device):
    graph = ndgraph.Graph()
    x = graph.input("x", "float64", ["n", 2])
    rows, zero = graph.call("unstack_list", x), graph.constant(np.int64(0))
    count = graph.call("size_list", rows)

    def power(i, results):
        row = graph.call("read_list", rows, i)
        _, product = graph.while_loop(lambda j, _: j < i, lambda j, p: (j + 1, p * row), zero, row)
        return i + 1, graph.call("write_list", results, i, product)

    _, results = graph.while_loop(lambda i, _: i < count, power, zero, graph.call("create_list"))
    y = ops.sin(graph.call("stack_list", results))
    got = run(graph.gradients(y, [x]), device, x=normal(4, 2))

    x = leaf(normal(4, 2))
    close(got["x_grad"], torch.autograd.grad((x ** torch.arange(1, 5)[:, None]).sin().sum(), x)[0])


@pytest.mark.parametrize("op", ["Loop", "Scan"])
def test_onnx_loops(device, op, tmp_path):
    onnx = pytest.importorskip("onnx")
    step = "p = MatMul(h, w)  s = Add(p, row)  next = Tanh(s)  out = Mul(next, next)"
    loop = {
        "Loop": f"""n = Shape <end = 1> (xs)  trips = Squeeze(n)  last, ys = Loop(trips, "", h0) <body = body (
            int64 i, bool go, double[3] h) => (bool more, double[3] next, double[3] out)
            {{ more = Identity(go)  row = Gather(xs, i)  {step} }}>""",
        "Scan": f"""last, ys = Scan(h0, xs) <num_scan_inputs = 1, body = body (double[3] h, double[3] row) =>
            (double[3] next, double[3] out) {{ {step} }}>""",
    }[op]
    text = f"""<ir_version: 9, opset_import: ["": 18]> rnn (double[n, 3] xs, double[3] h0, double[3, 3] w) =>
        (double[n, 3] y) {{ {loop}  y = Mul(ys, last) }}"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "rnn.onnx")
    feeds = {"xs": normal(5, 3), "h0": normal(3), "w": normal(3, 3)}
    got = run(ndgraph.Graph.load(tmp_path / "rnn.onnx").gradients("y", feeds), device, **feeds)

    leaves = xs, h, w = list(map(leaf, feeds.values()))
    ys = torch.stack([(h := (h @ w + row).tanh()) ** 2 for row in xs])
    for name, expected in zip(feeds, torch.autograd.grad((ys * h).sum(), leaves), strict=True):
        close(got[f"{name}_grad"], expected)


LAYERS = {
    "linear": ([4, 5], [5, 3], lambda x, w: ops.gelu(x @ w), lambda x, w: F.gelu(x @ w)),
    "softmax": ([4, 5], [5], lambda x, w: ops.softmax(x * w), lambda x, w: (x * w).softmax(-1)),
    "log_softmax": ([4, 5], [5], lambda x, w: ops.log_softmax(x * w), lambda x, w: (x * w).log_softmax(-1)),
    "layer_norm": (
        [4, 5],
        [5],
        lambda x, w: ops.layer_norm(x, w, epsilon=1e-5),
        lambda x, w: F.layer_norm(x, [5], w),
    ),
    "convolution": (
        [2, 3, 7, 6],
        [4, 3, 3, 3],
        lambda x, w: ops.conv2d(x, w, weight_layout="OIHW", strides=[2, 1]),
        lambda x, w: F.conv2d(x, w, stride=(2, 1)),
    ),
    "max_pool": (
        [2, 3, 6, 6],
        [6],
        lambda x, w: ops.maxpool2d(x * w, kernel=[2, 2], strides=[2, 2]),
        lambda x, w: F.max_pool2d(x * w, 2),
    ),
    "average_pool": (
        [2, 3, 6, 6],
        [6],
        lambda x, w: ops.avgpool2d(x * w, kernel=[2, 2], strides=[2, 2]),
        lambda x, w: F.avg_pool2d(x * w, 2),
    ),
    "gather": (
        [4, 5],
        [5],
        lambda x, w: ops.gather(x, np.array([3, 0, 3])) * w,
        lambda x, w: x[[3, 0, 3]] * w,
    ),
    "attention": (
        [2, 4, 5],
        [5, 5],
        lambda x, w: ops.softmax(ops.matmul(x @ w, x, transpose_y=True)) @ x,
        lambda x, w: (x @ w @ x.mT).softmax(-1) @ x,
    ),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_gradient_penalty_and_a_hessian_vector_product(device, layer):
    x_shape, w_shape, ours, theirs = LAYERS[layer]
    feeds = {"x": normal(*x_shape), "w": normal(*w_shape, seed=1) / 2}
    graph = ndgraph.Graph()
    x, w = (graph.input(name, "float64", array.shape) for name, array in feeds.items())
    first, v = graph.gradients(ops.sin(ours(x, w)), [x, w]), normal(*w_shape, seed=2)
    penalty = (ops.sqrt(ops.reduce_sum(first["x_grad"] ** 2)) - 1) ** 2
    got = [
        list(run(first.gradients(of, ["w"]), device, **feeds).values())[1]
        for of in (penalty, first["w_grad"] * v)
    ]

    x, w = map(leaf, feeds.values())
    dx, dw = torch.autograd.grad(theirs(x, w).sin().sum(), [x, w], create_graph=True)
    close(got[0], torch.autograd.grad((dx.norm() - 1) ** 2, w, retain_graph=True)[0])
    close(got[1], torch.autograd.grad(dw, w, torch.tensor(v))[0])


def test_an_op_with_no_second_derivative_is_refused_by_name():
    graph = ndgraph.Graph()
    x = graph.input("x", "float64", [1, 2, 3, 3])
    first = graph.gradients(ops.sin(ops.ca_weight(x, x)), [x])
    with pytest.raises(Exception, match="ca_weight.*second derivative"):
        run(first.gradients("x_grad", ["x"]), "cpu", x=normal(1, 2, 3, 3))
