"""Scaled dot-product attention."""

import itertools

import torch
import torch.nn.functional as F
from cases import Cases

inf, nan = torch.inf, torch.nan
torch.manual_seed(0)


def random(*shape, like=torch.float32):
    return torch.randn(shape, dtype=torch.float64).round(decimals=1).to(like)


def add(cases, q, k, v, mask=None, **args):
    """The expected value is computed in float64 and rounded once."""
    addend = torch.zeros(q.shape[-2], k.shape[-2], dtype=torch.float64)
    if mask is not None:
        addend = torch.where(mask, addend, -inf) if mask.dtype == torch.bool else addend + mask
    if args.get("causal"):
        addend = addend + torch.full(addend.shape[-2:], -inf).triu(1)
    is_grouped = q.ndim == k.ndim == 4 and 1 < k.shape[1] < q.shape[1]
    y = F.scaled_dot_product_attention(
        q.double(), k.double(), v.double(), addend, scale=args.get("scale"), enable_gqa=is_grouped
    )
    if args.get("masked_rows") == "nan":
        y = y.where((addend > -inf).any(-1, keepdim=True), nan)
    cases.add("attention", [q, k, v, mask], [y.to(q.dtype)], slack=4, **args)


def philox(words, key, multipliers, rounds):
    """Philox with two words or four, on Python's integers."""
    for _ in range(rounds):
        products = [
            divmod(multiplier * word, 2**32) for multiplier, word in zip(multipliers, words[::2], strict=True)
        ]
        pairs = zip(reversed(products), words[1::2], key, strict=True)
        words = [word for (high, low), odd, own in pairs for word in (high ^ odd ^ own, low)]
        key = [(own + step) % 2**32 for own, step in zip(key, [0x9E3779B9, 0xBB67AE85], strict=False)]
    return words


def is_kept(seed, keep_probability, head, query, key):
    offsets = philox([head, 0, 0, 0], [seed, 0], [0xD2511F53, 0xCD9E8D57], 10)
    counter = [(offset + (token & ~8)) % 2**32 for offset, token in zip(offsets, [query, key], strict=False)]
    word = philox(counter, [0], [0xD256D193], 7)[query // 8 % 2]
    return ((word << 16 | word >> 16) % 2**32 if key & 8 else word) < keep_probability * 2**32


def add_dropout(cases, q, k, v, **args):
    def attend(q, k, v):
        weights = (q.double() @ k.double().mT / q.shape[-1] ** 0.5).softmax(-1)
        positions = itertools.product(*map(range, weights.shape))
        kept = torch.tensor([is_kept(args["seed"], args["keep_probability"], *at) for at in positions])
        return ((weights * kept.view_as(weights) / args["keep_probability"]) @ v.double()).to(q.dtype)

    cases.add("dropout_attention", [q, k, v], [attend(q, k, v)], slack=4, **args)
    cases.add_bp("dropout_attention_bp", attend, [q, k, v], **args)


with Cases("attention") as cases:
    for like in [torch.float16, torch.bfloat16, torch.float32, torch.float64]:
        q, k, v = random(2, 2, 3, 8, like=like), *random(2, 2, 2, 5, 8, like=like)
        add(cases, q, k, v)
        add(cases, q, k, v, random(2, 1, 1, 5, like=like), scale=0.5, causal=True)
        # The second query sees nothing, and the third sees every key alike.
        lowest = torch.finfo(torch.float64 if like == torch.float64 else torch.float32).min
        mask = torch.tensor([[0, -inf, 1, lowest, 0], [-inf] * 5, [lowest] * 5], dtype=torch.float64)
        for masked_rows in ["zeros", "nan"]:
            wide = mask if like == torch.float64 else mask.float()
            add(cases, q[0, 0], k[0, 0], v[0, 0], wide, masked_rows=masked_rows)
            add(cases, q[0, 0], k[0, 0], v[0, 0], mask > -inf, masked_rows=masked_rows)
    add(cases, random(2, 6, 2, 3), random(2, 2, 4, 3), random(2, 2, 4, 5), random(6, 1, 4) > -1)
    add(cases, random(2, 3, 5, 3), random(1, 1, 2, 3), random(2, 1, 2, 4), causal=True)
    add(cases, random(3, 4) * 100, random(5, 4) * 100, random(5, 2))
    add(cases, torch.tensor([[1.0, nan], [1, 2]]), random(3, 2), random(3, 2))
    mask = random(3, 5).index_fill(0, torch.tensor(1), -inf) > -1
    grouped = [random(1, 4, 3, 2), random(1, 2, 5, 2), random(1, 2, 5, 3)]
    sdpa = F.scaled_dot_product_attention
    cases.add_bp("attention_bp", lambda *inputs: sdpa(*inputs, enable_gqa=True), [*grouped, mask])
    cases.add_bp(
        "attention_bp", lambda *inputs: sdpa(*inputs, is_causal=True), [*random(3, 2, 3, 4)], causal=True
    )
    # Several tiles of keys, the first of which is masked for one query.
    add(cases, random(2, 2), random(600, 2), random(600, 1), torch.arange(600) >= torch.tensor([[0], [400]]))
    for like in [torch.float16, torch.float32]:
        q, k, v = random(2, 18, 8, like=like), *random(2, 1, 19, 8, like=like) / 4
        add_dropout(cases, q, k, v, seed=5, keep_probability=0.75)
    for groups in [1, 2]:
        q, k, v = random(2, 3 * groups, 3, 4), random(2, groups, 5, 4), random(2, groups, 5, 2)
        mask, bias = random(3, 5), random(2, 1, 1, 5)
        y = sdpa(q, k, v, mask + bias, scale=0.7, enable_gqa=True)
        cases.add("fused_attention", [q, k.mT, v, mask, bias], [y], slack=4, scale=0.7, repeats=3)
