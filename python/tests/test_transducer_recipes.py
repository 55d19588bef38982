"""The modules of the pruned, TDT and fused losses. tests/reference has the ops' values from a plain lattice."""

import re

import ndgraph
import pytest

torch = pytest.importorskip("torch")
modules = pytest.importorskip("ndgraph.torch")
F, assert_close = torch.nn.functional, torch.testing.assert_close


@pytest.fixture
def rand(torch_device):
    torch.manual_seed(0)
    with torch.device(torch_device):
        yield lambda *shape: torch.randn(shape, dtype=torch.float64).requires_grad_()


def transcripts(frames, counts, classes):
    return torch.randint(1, classes, [len(frames), max(counts)]), torch.tensor(frames), torch.tensor(counts)


def full_loss(x, *rest, **options):
    return modules.TransducerLoss(**options)(x, *rest, 0)


def assert_same_loss(ours, theirs, inputs, tolerance=1e-9):
    upstream = torch.rand_like(ours) - 0.25
    got, expected = (torch.autograd.grad(one, inputs, upstream.to(one.dtype)) for one in (ours, theirs))
    for one, other in zip([ours, *got], [theirs, *expected], strict=True):
        assert (one - other).norm() <= tolerance * other.norm()


@pytest.mark.parametrize(
    "options", [{}, {"topology": "modified", "fastemit_lambda": 0.5, "delay_penalty": 0.1}]
)
def test_the_simple_loss_and_the_widest_band_give_the_full_loss(rand, options):
    am, lm, rest = rand(3, 90, 7), rand(3, 41, 7), transcripts([90, 45, 3], [40, 33, 0], 7)
    losses, *occupancies = modules.SimpleTransducerLoss(**options)(am, lm, *rest)
    assert_same_loss(losses, full_loss(am[:, :, None] + lm[:, None], *rest, **options), [am, lm])
    starts = modules.transducer_prune_ranges(*occupancies, *rest[1:], 41, options.get("topology", "regular"))
    x = am[:, :, None] + modules.transducer_prune_gather(lm, starts, 41)
    pruned = modules.PrunedTransducerLoss(**options)(x, *rest, starts)
    assert_same_loss(pruned, full_loss(am[:, :, None] + lm[:, None], *rest, **options), [am, lm])


@pytest.mark.parametrize("topology", ["regular", "modified"])
def test_a_narrow_band_gives_the_full_loss_of_its_cells(rand, topology):
    am, lm, rest = rand(3, 90, 7), rand(3, 41, 7), transcripts([90, 45, 3], [40, 33, 0], 7)
    whole, *occupancies = modules.SimpleTransducerLoss(topology=topology)(am, lm, *rest)
    starts = modules.transducer_prune_ranges(*occupancies, *rest[1:], 4, topology)
    x = am[:, :, None] + modules.transducer_prune_gather(lm, starts, 4)
    pruned = modules.PrunedTransducerLoss(topology=topology)(x, *rest, starts)
    assert pruned.isfinite().all() and (pruned >= whole - 1e-9).all()
    within = torch.arange(41) - starts[..., None]
    masked = (am[:, :, None] + lm[:, None]).masked_fill(((within < 0) | (within >= 4))[..., None], -torch.inf)
    assert_same_loss(pruned, full_loss(masked, *rest, topology=topology), [am, lm])


def test_a_band_that_cannot_reach_the_end_has_no_path(rand):
    am, lm, rest = rand(2, 3, 5), rand(2, 8, 5), transcripts([3, 3], [7, 6], 5)
    starts = modules.transducer_prune_ranges(*modules.SimpleTransducerLoss()(am, lm, *rest)[1:], *rest[1:], 3)
    x = rand(2, 3, 3, 5)
    losses = modules.PrunedTransducerLoss()(x, *rest, starts)
    (dx,) = torch.autograd.grad(losses.sum(), x)
    assert losses.isinf().tolist() == [True, False] and not dx[0].any() and dx[1].any()


def test_tdt_with_one_duration_is_the_modified_loss_before_a_last_blank(rand):
    x, (labels, f_len, y_len) = rand(2, 560, 531, 4), transcripts([560, 9], [530, 4], 3)
    last = x[torch.arange(2), f_len - 1, y_len, :3].log_softmax(-1)[:, 0]
    expected = full_loss(x[..., :3], labels, f_len - 1, y_len, topology="modified") - last + 0.5 * f_len
    assert_same_loss(modules.TDTLoss([1], 0.5)(x, labels, f_len, y_len), expected, [x])


def test_the_tdt_modules_gradient_is_its_slope(rand):
    rest, loss = transcripts([4, 2], [1, 2], 2), modules.TDTLoss([0, 1, 3], 0.05, blank=-1)
    assert torch.autograd.gradcheck(lambda x: loss(x, *rest), rand(2, 4, 3, 6), fast_mode=True)


def check_joint_loss(rand, frames, counts, width, classes, activation, dtype, tolerance):
    batch, rest = len(frames), transcripts(frames, counts, classes)
    exact = (
        rand(batch, max(frames), width),
        rand(batch, max(counts) + 1, width),
        rand(classes, width),
        rand(classes),
    )
    inputs = [(x * scale).to(dtype) for x, scale in zip(exact, [1, 1, width**-0.5, 1], strict=True)]
    f, g, weight, bias = (x.to(torch.promote_types(dtype, torch.float32)) for x in inputs)
    hidden = {"relu": torch.relu, "tanh": torch.tanh, "none": torch.clone}[activation](
        f[:, :, None] + g[:, None]
    )
    losses = modules.TransducerJointLoss(activation)(*inputs, *rest)
    assert_same_loss(losses, full_loss(F.linear(hidden, weight, bias), *rest), inputs, tolerance)


@pytest.mark.parametrize("activation", ["relu", "tanh", "none"])
@pytest.mark.parametrize(
    "dtype, tolerance", [(torch.float64, 1e-9), (torch.float16, 3e-3), (torch.bfloat16, 2e-2)]
)
def test_the_joint_loss_is_that_of_its_layers(rand, activation, dtype, tolerance):
    check_joint_loss(rand, [37, 20, 1], [18, 0, 5], 200, 301, activation, dtype, tolerance)


@pytest.mark.parametrize("batch", [1, 7])
def test_the_joint_loss_joins_its_tiles(rand, torch_device, batch):
    """One item is cut into tiles of frames, and seven into tiles of items."""
    frames, count = (4200 // batch, 40) if torch_device == "cuda" else (420 // batch, 10)
    check_joint_loss(rand, [frames] * batch, [count] * batch, 8, 1001, "relu", torch.float32, 1e-3)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_a_plan_joins_the_tiles_as_a_call_does(rand, torch_device, activation):
    frames, count = (600, 40) if torch_device == "cuda" else (60, 10)
    floats = rand(7, frames, 8), rand(7, count + 1, 8), rand(1001, 8), rand(1001)
    inputs = [*(x.detach().float() for x in floats), *transcripts([frames] * 7, [count] * 7, 1001)]
    graph, feeds = ndgraph.Graph(), dict(zip("abcdefg", inputs, strict=True))
    values = [graph.input(name, x.dtype, x.shape) for name, x in feeds.items()]
    graph.output(ndgraph.ops.transducer_joint_loss(*values, activation=activation), "losses")
    compiled = graph.gradients("losses", "abcd").compile(torch_device)
    called = ndgraph.call("transducer_joint_loss_bp", *inputs, torch.ones(7), activation=activation)
    # On CUDA later runs take several streams, and are then replayed.
    for _ in range(4 if torch_device == "cuda" else 1):
        outputs = compiled.run(feeds)
        for name, expected in zip("abcd", map(torch.from_dlpack, called), strict=True):
            assert (torch.from_dlpack(outputs[f"{name}_grad"]) - expected).norm() <= 1e-5 * expected.norm()


def test_alignment_finds_a_planted_path(rand):
    labels, f_len, y_len = transcripts([50, 30], [70, 9], 5)
    planted = torch.stack([torch.randint(frames, [70]).sort().values for frames in (50, 30)])
    planted[1, 9:] = -1
    x = rand(2, 50, 71, 5).detach() * 0.1
    x[..., 0] += 20
    for item in range(2):
        steps = torch.arange(int(y_len[item]))
        x[item, planted[item, steps], steps, labels[item, steps]] += 40
    frames, scores = modules.transducer_align(x, labels, f_len, y_len)
    assert torch.equal(frames, planted)
    assert_close(scores, -full_loss(x, labels, f_len, y_len), atol=1e-4, rtol=0)


def test_the_recipes_compile_into_one_graph(rand):
    def total(f, g, weight, *rest):
        simple, *occupancies = modules.SimpleTransducerLoss(0.25)(f, g, *rest)
        starts = modules.transducer_prune_ranges(*occupancies, *rest[1:], 2)
        x = f[:, :, None] + modules.transducer_prune_gather(g, starts, 2)
        pruned, fused = (
            modules.PrunedTransducerLoss()(x, *rest, starts),
            modules.TransducerJointLoss()(f, g, weight, None, *rest),
        )
        return simple + pruned + fused + modules.TDTLoss([0, 1])(f[:, :, None] + g[:, None], *rest)

    inputs, rest = [rand(2, 4, 5), rand(2, 3, 5), rand(3, 5)], transcripts([4, 3], [2, 1], 3)
    compiled = torch.compile(total, backend="aot_eager", fullgraph=True)
    assert_same_loss(compiled(*inputs, *rest), total(*inputs, *rest), inputs)


def test_what_does_not_fit_is_an_error_that_names_it(rand, torch_device):
    def refused(message, op, *inputs, **args):
        with pytest.raises(ValueError, match=f"{op}.*{re.escape(message)}"):
            ndgraph.call(op, *(x if x is None else torch.as_tensor(x).detach() for x in inputs), **args)
            ndgraph.synchronize(torch_device, torch.cuda.current_stream() if torch_device == "cuda" else None)

    f, g, x, labels, starts = (
        rand(2, 3, 4),
        rand(2, 4, 4),
        rand(2, 3, 4, 6),
        [[1, 2, 3], [3, 1, 0]],
        [[0, 1, 2], [0, 1, 1]],
    )
    for op, before, after, args in [
        ("simple_transducer_loss", [f, g], [], {}),
        ("transducer_joint_loss", [f, g, rand(4, 4), None], [], {}),
        ("pruned_transducer_loss", [x[:, :, :2, :4]], [starts], {}),
        ("tdt_loss", [x], [], {"durations": [0, 1]}),
        ("transducer_align", [x[..., :4]], [], {}),
    ]:
        refused("`f_len` of item 1 is 4", op, *before, labels, [3, 4], [3, 2], *after, **args)
        refused("`y_len` of item 1 is 4", op, *before, labels, [3, 0], [3, 4], *after, **args)
        refused(
            "label 2 of item 1 is 0, which is the blank", op, *before, labels, [3, 3], [3, 3], *after, **args
        )
        refused(
            "label 0 of item 1 is 4, which is not", op, *before, [[1], [4]], [0, 0], [1, 1], *after, **args
        )
        refused("`blank` is 4", op, *before, labels, [3, 3], [3, 2], *after, blank=4, **args)

    valid = labels, [3, 3], [3, 2]
    for message, row in (
        ("has -1", [-1, 0, 0]),
        ("has 3, but must be from 0 to 2", [0, 1, 3]),
        ("falls from 1 to 0", [0, 1, 0]),
    ):
        refused(
            f"`starts` of item 1 {message}", "pruned_transducer_loss", x[:, :, :2], *valid, [starts[0], row]
        )
    refused("`starts` of item 1 has 3", "transducer_prune_gather", g, [starts[0], [0, 1, 3]], width=2)
    refused("`y_len` of item 1 is 4", "transducer_prune_ranges", f, f, [3, 3], [3, 4], width=2)
    refused("`width` is 1", "transducer_prune_ranges", f, f, *valid[1:], width=1)
    for durations in [0, 2], [1, 0], [-1, 1], [1, 1]:
        refused(f"`durations` is {durations}", "tdt_loss", x, *valid, durations=durations)
    refused("leaves no tokens", "tdt_loss", x, *valid, durations=list(range(6)))
    refused("`fastemit_lambda` is -1", "transducer_loss", x, *valid, fastemit_lambda=-1)
    refused(
        "their sum must be at most 1", "simple_transducer_loss", f, g, *valid, lm_scale=0.75, am_scale=0.5
    )
