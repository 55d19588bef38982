"""The pruned, TDT and fused transducer losses and alignment, from a plain float64 lattice under PyTorch's autograd."""

import itertools
import math

import torch
from cases import Cases

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
# A usual item, an empty transcript, one frame, and more labels than frames.
F_LEN, Y_LEN = torch.tensor([4, 3, 1, 2]), torch.tensor([2, 0, 1, 3], dtype=torch.int32)
LABELS = torch.tensor([[1, 2, -7], [9, 9, 9], [2, 0, 0], [1, 1, 2]], dtype=torch.int16)
DLOSS = torch.tensor([1, -0.5, 0.25, 0.75])
OPTIONS = {"topology": "modified", "fastemit_lambda": 0.5, "delay_penalty": 0.25}


def noise(*shape, scale=1.5):
    """Values that every dtype holds and JSON spells briefly."""
    return (torch.randn(shape) * 16).round().double().div(16).mul(scale).clamp(-4, 4).bfloat16().double()


def sum_paths(frames, count, arcs):
    """-log of the sum over the paths from (0, 0) to (frames, count). `arcs(t, u)` yields each arc's end and weight."""
    arriving = {(0, 0): [torch.zeros([], dtype=torch.float64)]}
    for t, u in itertools.product(range(frames), range(count + 1)):
        if (t, u) in arriving:
            alpha = torch.stack(arriving[t, u]).logsumexp(0)
            for end, weight in arcs(t, u):
                arriving.setdefault(end, []).append(alpha + weight)
    ends = arriving.get((frames, count))
    return -torch.stack(ends).logsumexp(0) if ends else torch.tensor(math.inf, dtype=torch.float64)


def hurried(weight, fastemit_lambda):
    """The same value, with 1 + λ times the gradient."""
    return weight + fastemit_lambda * (weight - weight.detach())


def rnnt(log_probs, labels, f_len, y_len, blank=0, topology="regular", fastemit_lambda=0, delay_penalty=0):
    """`log_probs(b, t, u)` is None for a cell that is pruned."""

    def item(b, frames, count):
        def arcs(t, u):
            if (scores := log_probs(b, t, u)) is not None:
                yield (t + 1, u), scores[blank]
                if u < count:
                    weight = hurried(scores[labels[b, u]], fastemit_lambda) + delay_penalty * (
                        (frames - 1) / 2 - t
                    )
                    yield (t + (topology == "modified"), u + 1), weight

        return sum_paths(frames, count, arcs)

    return torch.stack([item(b, int(f_len[b]), int(y_len[b])) for b in range(len(f_len))])


def transducer_loss(x, *transcripts, **args):
    return rnnt(lambda *cell: x[cell].log_softmax(0), *transcripts, **args)


def pruned_transducer_loss(x, labels, f_len, y_len, starts, **args):
    def log_probs(b, t, u):
        return x[b, t, u - starts[b, t]].log_softmax(0) if 0 <= u - starts[b, t] < x.shape[2] else None

    return rnnt(log_probs, labels, f_len, y_len, **args)


def tdt_loss(x, labels, f_len, y_len, durations, sigma=0, blank=0, fastemit_lambda=0):
    def item(b, frames, count):
        def arcs(t, u):
            tokens = x[b, t, u, : -len(durations)].log_softmax(0) - sigma
            for duration, held in zip(durations, x[b, t, u, -len(durations) :].log_softmax(0), strict=True):
                if duration > 0 and (t + duration < frames or (t + duration, u) == (frames, count)):
                    yield (t + duration, u), tokens[blank] + held
                if u < count and t + duration < frames:
                    yield (t + duration, u + 1), hurried(tokens[labels[b, u]], fastemit_lambda) + held

        return sum_paths(frames, count, arcs)

    return torch.stack([item(b, int(f_len[b]), int(y_len[b])) for b in range(len(f_len))])


def transducer_joint_loss(f, g, weight, bias, *transcripts, activation="relu", **args):
    activate = {"relu": torch.relu, "tanh": torch.tanh, "none": torch.clone}[activation]
    logits = torch.nn.functional.linear(activate(f[:, :, None] + g[:, None]), weight, bias)
    return transducer_loss(logits, *transcripts, **args)


def simple_weights(am, lm, lm_scale=0, am_scale=0):
    prior = lm.softmax(-1).mean((0, 1))
    alone = lm_scale * lm.log_softmax(-1)[:, None] + am_scale * (am + prior.log()).log_softmax(-1)[:, :, None]
    return (1 - lm_scale - am_scale) * (am[:, :, None] + lm[:, None]).log_softmax(-1) + alone


def gradients(losses, leaves, dloss=1.0):
    total = (losses * dloss)[losses.isfinite()].sum()
    return torch.autograd.grad(total, leaves, retain_graph=True, materialize_grads=True)


def simple_transducer_loss(am, lm, *transcripts, lm_scale=0, am_scale=0, **args):
    weights = simple_weights(am, lm, lm_scale, am_scale)
    return rnnt(lambda *cell: weights[cell], *transcripts, **args)


def occupancies(am, lm, *transcripts, lm_scale=0, am_scale=0, fastemit_lambda=0, blank=0, **args):
    weights = simple_weights(am, lm, lm_scale, am_scale).detach().requires_grad_()
    (slopes,) = gradients(rnnt(lambda *cell: weights[cell], *transcripts, blank=blank, **args), [weights])
    return -slopes[..., blank], (slopes[..., blank] - slopes.sum(-1)).clamp(min=0)


def transducer_prune_ranges(blanks, labels, f_len, y_len, width, topology="regular"):
    width = min(width, blanks.shape[2])
    stride, frames = 1 if topology == "modified" else width - 1, blanks.shape[1]
    rows = []
    for b, count in enumerate(y_len.tolist()):
        wanted = [max(0, count - width + 1)] * frames
        for t in range(f_len[b] - 1):
            kept, entering = blanks[b, t, : count + 1], [0, *labels[b, t, :count], *[0] * blanks.shape[2]]
            scores = [kept[s : s + width].sum() - entering[s] for s in range(blanks.shape[2] + 1 - width)]
            wanted[t] = scores.index(max(scores))
        rising = [min(wanted[t:]) for t in range(frames)]
        bounded = [max(later - stride * gap for gap, later in enumerate(rising[t:])) for t in range(frames)]
        rows.append([min(start, stride * t) for t, start in enumerate(bounded)])
    return torch.tensor(rows)


def transducer_prune_gather(g, starts, width):
    steps = (starts[..., None] + torch.arange(width)).clamp(max=g.shape[1] - 1)
    return g[torch.arange(len(g))[:, None, None], steps]


def transducer_align(x, labels, f_len, y_len, topology="regular"):
    """By trying every path."""
    frames, scores = torch.full(labels.shape, -1), torch.full(f_len.shape, -math.inf, dtype=torch.float64)
    choose = itertools.combinations if topology == "modified" else itertools.combinations_with_replacement
    for b, log_probs in enumerate(x.log_softmax(-1)):
        for times in choose(range(f_len[b]), int(y_len[b])):
            blanks = [t for t in range(f_len[b]) if topology == "regular" or t not in times]
            score = sum(log_probs[t, u, labels[b, u]] for u, t in enumerate(times))
            score += sum(log_probs[t, sum(time <= t for time in times), 0] for t in blanks)
            if score > scores[b] + 1e-9:
                scores[b], frames[b, : len(times)] = score, torch.tensor(times, dtype=torch.int64)
    return frames, scores


def add_loss(cases, loss, dtype, floats, *more, padded=(), slack=4, **args):
    """A loss's case and that of its `_bp` op. `padded` has the lengths past which each of `floats` is NaN."""
    leaves = [x if x is None else x.clone().requires_grad_() for x in floats]
    present, wide = [x for x in leaves if x is not None], torch.promote_types(dtype, torch.float32)
    transcripts = LABELS, F_LEN, Y_LEN, *more
    losses = loss(*leaves, *transcripts, **args)
    inputs = [x if x is None else x.to(dtype, copy=True) for x in floats]
    for x, lengths in zip(inputs, padded, strict=False):
        x[torch.arange(x.shape[1]) >= lengths[:, None]] = math.nan
    outputs = [losses.to(wide)]
    if loss is simple_transducer_loss:
        outputs += [part.to(wide) for part in occupancies(*floats, *transcripts, **args)]
    elif loss is not transducer_joint_loss:
        outputs += [gradients(losses, present)[0].to(dtype)]
    # On a GPU the fused loss rounds its logits to halves, so its float32 losses have the tolerance of those.
    as_halves = {torch.float16: 100, torch.bfloat16: 800} if loss is transducer_joint_loss else {}
    cases.add(loss.__name__, [*inputs, *transcripts], outputs, as_halves.get(dtype, slack), **args)
    expected = [slopes.to(dtype) for slopes in gradients(losses, present, DLOSS)]
    cases.add(f"{loss.__name__}_bp", [*inputs, *transcripts, DLOSS.to(wide)], expected, slack, **args)


def add_known_values(cases):
    """With all logits 0, a loss follows from the number of paths."""
    transcripts = torch.tensor([[1, 2]]), torch.tensor([4]), torch.tensor([2])
    ln = math.log
    for loss, shape, more, args, known in [
        (transducer_loss, [3, 3], [], {}, 6 * ln(3) - ln(10)),
        (transducer_loss, [3, 3], [], {"topology": "modified"}, 4 * ln(3) - ln(6)),
        (pruned_transducer_loss, [2, 3], [torch.tensor([[0, 0, 1, 1]])], {}, 6 * ln(3) - ln(4)),
        (tdt_loss, [3, 6], [], {"durations": [0, 1, 2]}, 4.505907923),
        (tdt_loss, [3, 6], [], {"durations": [0, 1, 2], "sigma": 0.05}, 4.676896251),
    ]:
        inputs = [torch.zeros(1, 4, *shape, dtype=torch.float64), *transcripts, *more]
        losses = loss(*inputs, **args)
        assert abs(losses.item() - known) < 1e-9
        cases.add(loss.__name__, inputs, [losses], with_grad=False, **args)


def add_all(cases):
    add_known_values(cases)
    starts = torch.tensor([[0, 0, 1, 1], [0, 0, 0, 0], [0, 0, 0, 0], [0, 1, 2, 2]])
    both, frames = [F_LEN, Y_LEN + 1], [F_LEN]

    def network(has_bias=True):
        f, g, weight = noise(4, 4, 3, scale=0.25), noise(4, 4, 3, scale=0.25), noise(4, 3, scale=0.25)
        return [f, g, weight, noise(4, scale=0.25) if has_bias else None]

    for dtype, turn in zip(DTYPES, itertools.cycle([{}, OPTIONS]), strict=False):
        add_loss(cases, pruned_transducer_loss, dtype, [noise(4, 4, 2, 3)], starts, padded=frames, **turn)
        add_loss(cases, simple_transducer_loss, dtype, [noise(4, 4, 3), noise(4, 4, 3)], padded=both, **turn)
        add_loss(cases, transducer_joint_loss, dtype, network(), padded=both, **turn)
    for dtype, args in zip(
        DTYPES,
        [
            {"durations": [0, 1]},
            {"durations": [1, 2]},
            {"durations": [0, 1, 5], "fastemit_lambda": 0.5},
            {"durations": [0, 1, 2], "sigma": 0.05},
        ],
        strict=True,
    ):
        add_loss(cases, tdt_loss, dtype, [noise(4, 4, 4, 3 + len(args["durations"]))], padded=frames, **args)
    wide = torch.float64
    add_loss(cases, transducer_loss, wide, [noise(4, 4, 4, 3)], padded=frames, **OPTIONS)
    add_loss(cases, transducer_loss, torch.float32, [noise(4, 4, 4, 3)], **OPTIONS | {"topology": "regular"})
    add_loss(cases, pruned_transducer_loss, wide, [noise(4, 4, 5, 4)], starts * 0, blank=-1)
    sides = [noise(4, 4, 4), noise(4, 4, 4)]
    add_loss(cases, simple_transducer_loss, wide, sides, lm_scale=0.25, am_scale=0.125, fastemit_lambda=0.5)
    add_loss(cases, simple_transducer_loss, torch.float32, sides, padded=both, lm_scale=0.25, blank=-1)
    add_loss(cases, transducer_joint_loss, wide, network(False), activation="tanh", blank=-1)
    add_loss(cases, transducer_joint_loss, torch.float32, network(), activation="none")

    lengths = torch.tensor([9, 6, 1, 2]), torch.tensor([6, 0, 1, 5])
    blanks, labels = torch.randint(0, 8, [2, 4, 9, 7]) / 8
    for topology, width in ("regular", 2), ("regular", 3), ("modified", 2), ("regular", 9):
        expected = transducer_prune_ranges(blanks, labels, *lengths, width, topology)
        cases.add(
            "transducer_prune_ranges", [blanks, labels, *lengths], [expected], width=width, topology=topology
        )
    for own, width in (starts, 2), (starts * 0, 5):
        inputs = [noise(4, 4, 2).float(), own]
        cases.add("transducer_prune_gather", inputs, [transducer_prune_gather(*inputs, width)], width=width)
        cases.add_bp(
            "transducer_prune_gather_bp",
            lambda *both, width=width: transducer_prune_gather(*both, width),
            inputs,
            width=width,
        )
    for topology, x in (
        ("regular", noise(4, 4, 4, 3)),
        ("modified", noise(4, 4, 4, 3)),
        ("regular", torch.zeros(4, 4, 4, 3).double()),
    ):
        inputs = [x, LABELS, F_LEN, Y_LEN]
        cases.add("transducer_align", inputs, transducer_align(*inputs, topology), topology=topology)


if __name__ == "__main__":
    torch.manual_seed(0)
    with Cases("transducer_recipes") as cases:
        add_all(cases)
