"""The fused, pruned and TDT transducer losses with their gradients. The pruned recipe needs the Python package."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from workload import Node, Peer, Workload, graph_file, node, with_gradients

Tensor = torch.Tensor
F = torch.nn.functional

WIDTH = 5
DURATIONS = [0, 1, 2, 3, 4]
TRANSCRIPTS = ["labels", "f_len", "y_len"]
# Autograd gives NaN for -inf.
IMPOSSIBLE = -1e30


def transcripts(device: str, batch: int, frames: int, count: int, classes: int) -> dict[str, Tensor]:
    return {
        "labels": torch.randint(1, classes, [batch, count], dtype=torch.int32, device=device),
        "f_len": torch.full([batch], frames, dtype=torch.int32, device=device),
        "y_len": torch.full([batch], count, dtype=torch.int32, device=device),
        "dloss": torch.ones(batch, device=device),
    }


def diagonals(weights: Tensor) -> tuple[Tensor, ...]:
    """Cuts [B, T, U, ...] into the cells with each t + u."""
    frames, steps = weights.shape[1:3]
    step = torch.arange(steps)
    frame = torch.arange(frames + steps - 1)[:, None] - step
    padded = torch.cat([weights, torch.full_like(weights[:, :1], IMPOSSIBLE)], 1)
    return padded[:, frame.where((frame >= 0) & (frame < frames), frames), step].unbind(1)


def one_step_on(sums: Tensor) -> Tensor:
    return F.pad(sums[:, :-1], [1, 0], value=IMPOSSIBLE)


def plain_lattice(blanks: Tensor, labels: Tensor) -> Tensor:
    """The losses of items that fill their padding, a diagonal at a time."""
    alpha = F.pad(torch.zeros(len(blanks), 1), [0, blanks.shape[2] - 1], value=IMPOSSIBLE)
    for blank, label in zip(diagonals(blanks), diagonals(labels), strict=True):
        alpha = torch.logaddexp(alpha + blank, one_step_on(alpha + label))
    return -alpha[:, -1]


def next_classes(labels: Tensor) -> Tensor:
    """[B, U + 1, 2]: the blank and the label that lead on from each step."""
    return F.pad(F.pad(labels.long(), [0, 1])[..., None], [1, 0])


def edges_of(logits: Tensor, classes: Tensor) -> tuple[Tensor, ...]:
    return logits.log_softmax(-1).gather(-1, classes.expand(*logits.shape[:-1], 2)).unbind(-1)


def without_last_step(labels: Tensor) -> Tensor:
    return F.pad(labels[..., :-1], [0, 1], value=IMPOSSIBLE)


def plain_loss(x: Tensor, labels: Tensor, *_: Tensor) -> Tensor:
    blanks, others = edges_of(x, next_classes(labels)[:, None])
    return plain_lattice(blanks, without_last_step(others))


def plain_simple_loss(am: Tensor, lm: Tensor, labels: Tensor, *_: Tensor) -> Tensor:
    am, lm = (side - side.detach().amax(-1, keepdim=True) for side in (am, lm))
    normalizers, classes = (am.exp() @ lm.exp().mT).log(), next_classes(labels)[..., 1:]
    others = am.gather(2, classes.mT.expand_as(normalizers)) + lm.gather(2, classes).mT
    return plain_lattice(am[..., :1] + lm[..., :1].mT - normalizers, without_last_step(others - normalizers))


def plain_pruned_loss(x: Tensor, labels: Tensor, _f_len: Tensor, _y_len: Tensor, starts: Tensor) -> Tensor:
    steps = starts[..., None] + torch.arange(x.shape[2])
    kept = edges_of(x, next_classes(labels)[torch.arange(len(x))[:, None, None], steps])
    blanks, others = (
        torch.full([*x.shape[:2], labels.shape[1] + 1], IMPOSSIBLE).scatter(2, steps, one) for one in kept
    )
    return plain_lattice(blanks, without_last_step(others))


def plain_tdt_loss(x: Tensor, labels: Tensor, *_: Tensor) -> Tensor:
    tokens, held = x.split([x.shape[-1] - len(DURATIONS), len(DURATIONS)], -1)
    (blanks, others), held = edges_of(tokens, next_classes(labels)[:, None]), held.log_softmax(-1)
    lands = (torch.arange(x.shape[1])[:, None] + torch.tensor(DURATIONS) < x.shape[1])[:, None]
    by_blank, by_label = (
        diagonals(blanks[..., None] + held),
        diagonals((others[..., None] + held).where(lands, IMPOSSIBLE)),
    )
    alpha = F.pad(torch.zeros(len(x), 1), [0, x.shape[2] - 1], value=IMPOSSIBLE)
    arriving: list[list[Tensor]] = [[] for _ in range(len(by_blank) + DURATIONS[-1] + 1)]
    for diagonal, (blank, label) in enumerate(zip(by_blank, by_label, strict=True)):
        leaving = (alpha[..., None] + blank).unbind(-1), (alpha[..., None] + label).unbind(-1)
        for duration, stays, moves in zip(DURATIONS, *leaving, strict=True):
            arriving[diagonal + duration].append(stays)
            arriving[diagonal + duration + 1].append(one_step_on(moves))
        alpha = torch.stack(arriving[diagonal + 1]).logsumexp(0)
    return -alpha[:, -1]


def torchaudio_loss(dtype: torch.dtype) -> Callable[..., Tensor]:
    """It does not take bfloat16."""

    def loss(x: Tensor, *rest: Tensor) -> Tensor:
        # Imported here, so that the other subjects run without it.
        from torchaudio.functional import rnnt_loss

        losses: Tensor = rnnt_loss(x.to(dtype), *rest, blank=0, reduction="none")
        return losses.float()

    return loss


def layers_and(loss: Callable[..., Tensor]) -> Callable[..., object]:
    def forward(f: Tensor, g: Tensor, weight: Tensor, bias: Tensor, *rest: Tensor) -> Tensor:
        return loss(F.linear((f[:, :, None] + g[:, None]).relu(), weight, bias), *rest)

    # Further inputs are the pruned recipe's.
    return lambda *tensors: with_gradients(forward, 4)(*tensors[:8])


def pruned_recipe(dtype: torch.dtype, shape: list[int]) -> Path:
    """Both losses, the layers before each, and the gradients of all."""
    import ndgraph
    from ndgraph import ops

    (batch, frames, count, width, classes), graph = shape, ndgraph.Graph()
    shapes = {"f": [batch, frames, width], "g": [batch, count + 1, width], "bias": [classes]}
    shapes |= {name: [classes, width] for name in ("weight", "am_weight", "lm_weight")}
    f, g, bias, weight, am_weight, lm_weight = (graph.input(name, dtype, own) for name, own in shapes.items())
    labels = graph.input("labels", "int32", [batch, count])
    f_len, y_len = (graph.input(name, "int32", [batch]) for name in TRANSCRIPTS[1:])
    am, lm = ops.matmul(f, am_weight, transpose_y=True), ops.matmul(g, lm_weight, transpose_y=True)
    simple, blanks, others = ops.simple_transducer_loss(am, lm, labels, f_len, y_len, lm_scale=0.25)
    starts = ops.transducer_prune_ranges(blanks, others, f_len, y_len, width=WIDTH)
    hidden = ops.relu(ops.expand_dims(f, axis=2) + ops.transducer_prune_gather(g, starts, width=WIDTH))
    pruned, _ = ops.pruned_transducer_loss(
        ops.xw_plus_b(hidden, weight, bias, transpose_w=True), labels, f_len, y_len, starts
    )
    graph.output(ops.reduce_sum((0.5 * simple + pruned) * graph.input("dloss", "float32", [batch])), "loss")
    return graph_file(graph.gradients("loss", shapes).save)


def with_bp(
    op: str, inputs: list[str], outputs: list[str], gradients: list[str], **args: object
) -> list[Node]:
    return [node(op, inputs, outputs, **args), node(f"{op}_bp", [*inputs, "dloss"], gradients, **args)]


def network_workloads(
    device: str, dtype: torch.dtype, shape: list[int], targets: list[float]
) -> Iterator[Workload]:
    batch, frames, count, width, classes = shape
    size = f"{str(dtype).removeprefix('torch.')} B{batch} T{frames} U{count} H{width} V{classes}"

    def weight() -> Tensor:
        return torch.randn(classes, width, dtype=dtype, device=device) / width**0.5

    def inputs() -> dict[str, Tensor]:
        f, g = (torch.randn(batch, rows, width, dtype=dtype, device=device) for rows in (frames, count + 1))
        floats = {
            "f": f,
            "g": g,
            "weight": weight(),
            "bias": torch.randn(classes, dtype=dtype, device=device),
        }
        return floats | transcripts(device, batch, frames, count, classes)

    peers: dict[str, Peer] = {"PyTorch + torchaudio": layers_and(torchaudio_loss(torch.float32))}
    if device == "cuda":
        peers["PyTorch + torchaudio in float16"] = layers_and(torchaudio_loss(torch.float16))
    else:
        peers = {"PyTorch": layers_and(plain_loss)}
    floats = ["f", "g", "weight", "bias"]
    yield Workload(
        f"Transducer joint, linear layer and loss + gradients, fused, {size}",
        with_bp(
            "transducer_joint_loss", [*floats, *TRANSCRIPTS], ["losses"], [f"d{name}" for name in floats]
        ),
        inputs,
        peers,
        target=targets[0],
    )
    yield Workload(
        f"Transducer joint, linear layer and loss + gradients, pruned to {WIDTH}, {size}",
        functools.partial(pruned_recipe, dtype, shape),
        lambda: inputs() | {"am_weight": weight(), "lm_weight": weight()},
        peers,
        target=targets[1],
        is_checked=False,
    )


def plain_form_workloads(batch: int, frames: int, count: int, classes: int) -> Iterator[Workload]:
    size = f"float32 B{batch} T{frames} U{count} V{classes}"

    def inputs(starts: bool = False, **shapes: list[int]) -> dict[str, Tensor]:
        tensors = {name: torch.randn(shape) for name, shape in shapes.items()}
        tensors |= transcripts("cpu", batch, frames, count, classes)
        if starts:
            tensors["starts"] = torch.linspace(0, count + 1 - WIDTH, frames).round().long().repeat(batch, 1)
        return {name: tensors[name] for name in sorted(tensors, key=lambda name: name == "dloss")}

    yield Workload(
        f"Simple transducer loss + gradients, {size}",
        with_bp("simple_transducer_loss", ["am", "lm", *TRANSCRIPTS], ["losses"], ["dam", "dlm"]),
        lambda: inputs(am=[batch, frames, classes], lm=[batch, count + 1, classes]),
        {"PyTorch": with_gradients(plain_simple_loss, 2)},
        target=2,
    )
    yield Workload(
        f"Pruned transducer loss + gradient, width {WIDTH}, {size}",
        [node("pruned_transducer_loss", ["x", *TRANSCRIPTS, "starts"], ["losses", "grad"])],
        lambda: inputs(starts=True, x=[batch, frames, WIDTH, classes]),
        {"PyTorch": with_gradients(plain_pruned_loss, 1)},
        target=2,
    )
    yield Workload(
        f"TDT loss + gradient, {len(DURATIONS)} durations, {size}",
        [node("tdt_loss", ["x", *TRANSCRIPTS], ["losses", "grad"], durations=DURATIONS)],
        lambda: inputs(x=[batch, frames, count + 1, classes + len(DURATIONS)]),
        {"PyTorch": with_gradients(plain_tdt_loss, 1)},
        target=2,
    )


def workloads(device: str) -> Iterator[Workload]:
    if device == "cuda":
        yield from network_workloads(device, torch.bfloat16, [32, 400, 100, 512, 500], [5, 15])
        yield from network_workloads(device, torch.float16, [6, 500, 110, 640, 1025], [1, 1])
    else:
        yield from network_workloads(device, torch.float32, [8, 128, 32, 256, 256], [2, 2])
        yield from plain_form_workloads(8, 128, 32, 256)
