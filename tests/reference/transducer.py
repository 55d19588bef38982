"""The transducer joint from PyTorch's autograd, and the loss from torchaudio and from an autograd recurrence."""

import math

import torch
from cases import Cases
from torchaudio.functional import rnnt_loss

torch.manual_seed(0)
DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def noise(*shape, dtype=torch.float32):
    """Multiples of 1/16, which every dtype holds and JSON spells briefly."""
    return (torch.randn(shape) * 24).round().div(16).to(dtype)


def valid_cells(frames, steps, f_len, step_len):
    return (torch.arange(frames) < f_len[:, None])[:, :, None] & (torch.arange(steps) < step_len[:, None])[
        :, None
    ]


def pack(padded, valid, spare, filler):
    return torch.cat([padded[valid], torch.full([spare, padded.shape[-1]], filler, dtype=padded.dtype)])


def philox(seed, block):
    low = 0xFFFFFFFF
    k0, k1, c0, c1, c2, c3 = seed & low, seed >> 32, block & low, block >> 32, 0, 0
    for _ in range(10):
        a, b = 0xD2511F53 * c0, 0xCD9E8D57 * c2
        c0, c1, c2, c3 = b >> 32 ^ c1 ^ k0, b & low, a >> 32 ^ c3 ^ k1, a & low
        k0, k1 = k0 + 0x9E3779B9 & low, k1 + 0xBB67AE85 & low
    return c0, c1, c2, c3


assert philox(0, 0) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)


def add_joint(cases, dtype, width, spare=None, **args):
    """`spare` is how many rows a packed output has left over, or None for a padded one."""
    f, g, dh = noise(3, 3, width), noise(3, 2, width), noise(3, 3, 2, width)
    f_len, g_len = torch.tensor([3, 0, 2], dtype=torch.int32), torch.tensor([1, 2, 2], dtype=torch.uint8)
    wide = [f.double().requires_grad_(), g.double().requires_grad_()]
    sums, valid, p = (
        wide[0][:, :, None] + wide[1][:, None],
        valid_cells(3, 2, f_len, g_len),
        args.get("dropout_prob", 0),
    )
    words = torch.tensor([philox(args.get("seed", 0), i // 4)[i % 4] for i in range(sums.numel())])
    mask = valid[..., None] & (words >= math.floor(p * 2**32)).view(sums.shape)
    if args.get("relu"):
        mask &= sums > 0
    h = torch.where(valid[..., None], torch.where(mask, sums * (1 / (1 - p) if p < 1 else 0), 0), -1)
    gradients = [gradient.to(dtype) for gradient in torch.autograd.grad(h, wide, dh.double())]

    mask, offsets = mask.byte(), None
    dh[~valid], f[1], g[0, 1] = math.nan, math.nan, math.nan
    if spare is not None:
        h, mask, dh = pack(h, valid, spare, -1), pack(mask, valid, spare, 0), pack(dh, valid, spare, math.nan)
        offsets = (f_len * g_len).cumsum(0)
        args |= {"pack_output": True, "packed_batch": len(h) if spare else 0}
    inputs, has_mask = [f.to(dtype), g.to(dtype), f_len, g_len], args.get("relu") or p > 0
    cases.add("transducer_joint", [*inputs, offsets], [h.to(dtype), mask][: 2 if has_mask else 1], **args)
    cases.add("transducer_joint_bp", [*inputs, dh.to(dtype), offsets], gradients, **args)
    if has_mask:
        # Another seed, which shows that the mask is used and not computed again.
        cases.add("transducer_joint_backward", [*inputs, dh.to(dtype), mask], gradients, **args | {"seed": 1})


def recurrence(log_probs, labels, frames, blank):
    alpha = {(0, 0): log_probs.new_zeros(())}
    for t in range(frames):
        for u in range(len(labels) + 1):
            ways = [alpha[t - 1, u] + log_probs[t - 1, u, blank]] if t else []
            ways += [alpha[t, u - 1] + log_probs[t, u - 1, labels[u - 1]]] if u else []
            if ways:
                alpha[t, u] = torch.stack(ways).logsumexp(0)
    return -(alpha[frames - 1, len(labels)] + log_probs[frames - 1, len(labels), blank])


def add_loss(cases, dtype, spare=None, **args):
    x, labels = noise(3, 4, 4, 5).double(), torch.tensor([[1, 3, -7, 99], [0, 0, 0, 0], [2, 2, 1, -1]])
    f_len, y_len = torch.tensor([3, 4, 2]), torch.tensor([2, 0, 3], dtype=torch.int8)
    x[0, 0, 0, 1] = x[2, 1, 1, 4 if args.get("blank", 0) == 0 else 0] = -math.inf
    if args.get("grad_wrt") == "probs":
        leaf = x.exp().requires_grad_()
        log_probs = torch.where(leaf > 0, leaf.clamp(min=1e-300).log(), -1e4)
    else:
        leaf = x.clone().requires_grad_()
        # Clamped, because autograd gives NaN for a cell that no path reaches.
        log_probs = (leaf.log_softmax(-1) if args.get("apply_softmax", True) else leaf).clamp(min=-1e4)
    blank = args.get("blank", 0)
    losses = torch.stack(
        [recurrence(log_probs[b], labels[b, : y_len[b]], int(f_len[b]), blank) for b in range(3)]
    )
    (grad,) = torch.autograd.grad(losses.sum(), leaf)
    if args.get("grad_wrt") == "logits":
        grad = grad - x.exp() * grad.sum(-1, keepdim=True)

    wide = torch.promote_types(dtype, torch.float32)
    dloss = torch.tensor([-0.5, 0, 2], dtype=dtype if spare is None else wide)
    valid, offsets, dx = valid_cells(4, 4, f_len, y_len + 1), None, grad * dloss[:, None, None, None]
    x[~valid] = math.nan
    if spare is not None:
        x, grad, dx = pack(x, valid, spare, math.nan), pack(grad, valid, spare, 0), pack(dx, valid, spare, 0)
        offsets = (f_len * (y_len + 1)).cumsum(0)
    inputs = [x.to(dtype), labels, f_len, y_len]
    cases.add("transducer_loss", [*inputs, offsets], [losses.to(wide), grad.to(dtype)], **args)
    cases.add("transducer_loss_bp", [*inputs, dloss, offsets], [dx.to(dtype)], **args)


def add_torchaudio_loss(cases, blank, fused):
    x, labels = noise(2, 6, 4, 9), torch.randint(1, 8, [2, 3], dtype=torch.int32)
    x = (x if fused else x.log_softmax(-1)).requires_grad_()
    inputs = [x, labels, torch.tensor([6, 4], dtype=torch.int32), torch.tensor([2, 3], dtype=torch.int32)]
    losses = rnnt_loss(*inputs, blank=blank, reduction="none", fused_log_softmax=fused)
    cases.add(
        "rnnt_loss", inputs, [losses, *torch.autograd.grad(losses.sum(), x)], blank=blank, apply_softmax=fused
    )
    cases.add("rnnt_loss", inputs, [losses], blank=blank, apply_softmax=fused, with_grad=False)


with Cases("transducer") as cases:
    for dtype, width in zip(DTYPES, [8, 6, 4, 3], strict=True):
        add_joint(cases, dtype, width, relu=True, dropout_prob=0.3, seed=0xFEDC_BA98_7654_3210)
        add_loss(cases, dtype)
    add_joint(cases, torch.float32, 5)
    add_joint(cases, torch.float32, 2, dropout_prob=1.0, seed=0)
    add_joint(cases, torch.float32, 3, spare=0, relu=True)
    add_joint(cases, torch.float32, 6, spare=2, dropout_prob=0.5, seed=11)
    add_loss(cases, torch.float16, spare=0, blank=-1)
    add_loss(cases, torch.float32, spare=2, apply_softmax=False)
    add_loss(cases, torch.float64, spare=0, apply_softmax=False, grad_wrt="logits")
    add_loss(cases, torch.float32, spare=1, apply_softmax=False, grad_wrt="probs")
    add_torchaudio_loss(cases, blank=-1, fused=True)
    add_torchaudio_loss(cases, blank=0, fused=False)
