"""ND4J's other recurrent ops, against PyTorch's layers or their equations with PyTorch's autograd."""

import torch
from cases import Cases
from layers import random
from torch.func import functional_call
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

STEPS, BATCH, FEATURES, HIDDEN = 3, 2, 4, 3


def arrays(*shapes):
    return [random(*shape, like=torch.float64) for shape in shapes]


def lstm_steps(x, h, c, wx, wh, peephole, projection, bias, forget_bias=0, cell_clip=9, projection_clip=9):
    """Gives i, c, f, o, g, tanh(c) and h at every step."""
    steps, (see_i, see_f, see_o) = [], peephole.chunk(3)
    for row in x:
        i, f, g, o = (row @ wx + h @ wh + bias).chunk(4, -1)
        i, f, g = (i + see_i * c).sigmoid(), (f + see_f * c + forget_bias).sigmoid(), g.tanh()
        c = (f * c + i * g).clamp(-cell_clip, cell_clip)
        o = (o + see_o * c).sigmoid()
        h = (o * c.tanh() @ projection).clamp(-projection_clip, projection_clip)
        steps.append([i, c, f, o, g, c.tanh(), h])
    return [torch.stack(values) for values in zip(*steps, strict=True)]


def add_lstms(cases):
    gates, state, width = 4 * HIDDEN, (BATCH, HIDDEN), 2
    x, c, wx, peephole, bias = arrays(
        (STEPS, BATCH, FEATURES), state, (FEATURES, gates), [3 * HIDDEN], [gates]
    )
    h, wh, projection = arrays((BATCH, width), (width, gates), (HIDDEN, width))
    inputs = [h, c, wx, wh, peephole, projection, bias]
    names = ["weight_ih_l0", "weight_hh_l0", "weight_hr_l0", "bias_ih_l0", "bias_hh_l0"]
    weights = dict(zip(names, [wx.T, wh.T, projection.T, bias, bias * 0], strict=True))
    layer = torch.nn.LSTM(FEATURES, HIDDEN, proj_size=width).double()
    y, (_, next_c) = functional_call(layer, weights, (x[:1], (h[None], c[None])))
    cases.add("lstm_cell", [x[0], *inputs], [y[0], next_c[0]], use_projection=True)
    args = {"forget_bias": 1, "cell_clip": 0.8, "projection_clip": 0.3}
    steps = lstm_steps(x, *inputs, **args)
    cases.add("lstm", [x, *inputs], [steps[6], steps[1]], use_peephole=True, use_projection=True, **args)

    (h, wh), identity = arrays(state, (HIDDEN, gates)), torch.eye(HIDDEN).double()
    steps = lstm_steps(x, h, c, wx, wh, peephole, identity, bias, 1, 0.8)
    order = torch.arange(gates).reshape(4, HIDDEN)[[0, 2, 1, 3]].flatten()
    weights = [c, h, torch.cat([wx, wh])[:, order], *peephole.chunk(3), bias[order]]
    cases.add(
        "lstm_block",
        [torch.tensor(STEPS), x, *weights],
        steps,
        use_peephole=True,
        forget_bias=1,
        cell_clip=0.8,
    )
    outputs = [values.permute(1, 2, 0) for values in steps]
    cases.add(
        "lstmBlock", [torch.tensor(3.0), x.permute(1, 2, 0), *weights], outputs, iArgs=[1, 1], tArgs=[1, 0.8]
    )

    def layer_cell(x, wx, wh, bias, h, c, peephole):
        steps = lstm_steps(x[None], h, c, wx, wh, peephole, identity, 0 if bias is None else bias)
        return [steps[6][0], steps[1][0]]

    inputs = [x[0], wx, wh, bias, h, c, peephole]
    cases.add("lstm_layer_cell", inputs, layer_cell(*inputs))
    cases.add_bp("lstm_layer_cell_bp", lambda *inputs: layer_cell(*inputs)[0], inputs)
    inputs = [x[0, 0], wx, wh, None, h[0], c[0], peephole]
    args = {"iArgs": [2, 0, 0], "tArgs": [0], "bArgs": [False, True]}
    cases.add("lstmLayerCell", inputs, layer_cell(*inputs), **args)
    cases.add_bp("lstmLayerCellBp", lambda *inputs: layer_cell(*inputs)[0], inputs, **args)


def add_rnns(cases):
    shapes = [(FEATURES, HIDDEN), (HIDDEN, HIDDEN), [2 * HIDDEN]]
    (x, h0), both = arrays((STEPS, BATCH, FEATURES), (2, BATCH, HIDDEN)), [arrays(*shapes), arrays(*shapes)]
    lengths, weights = torch.tensor([3, 2]), {}
    for suffix, (wx, wh, bias) in zip(["l0", "l0_reverse"], both, strict=True):
        names = [f"{name}_{suffix}" for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
        weights |= dict(zip(names, [wx.T, wh.T, *bias.chunk(2)], strict=True))
    layer = torch.nn.RNN(FEATURES, HIDDEN, bidirectional=True).double()
    y, last = functional_call(layer, weights, (pack_padded_sequence(x, lengths), h0))
    y = pad_packed_sequence(y)[0]
    halves, batch_major = y.transpose(0, 1).chunk(2, -1), x.transpose(0, 1)
    one, two = [*both[0], h0[0], lengths], [*both[0], *both[1], *h0, lengths]
    cases.add("static_rnn", [x, *one], [y[..., :HIDDEN], last[0]])
    cases.add("dynamic_rnn", [batch_major, *one], [halves[0], last[0]])
    cases.add("static_bidirectional_rnn", [x, *two], [y, *last])
    cases.add("dynamic_bidirectional_rnn", [batch_major, *two], [*halves, *last])
    cases.add("static_rnn", [x, *both[0], h0[0], lengths * 0], [y[..., :HIDDEN] * 0, h0[0]])


def sru_steps(x, z, f, r, bias, c, scale=1):
    hs, cs = [], []
    for step in range(len(x)):
        keep, highway = (f[step] + bias[0]).sigmoid(), (r[step] + bias[1]).sigmoid()
        c = keep * c + (1 - keep) * z[step]
        hs.append(highway * c.tanh() * scale + (1 - highway) * x[step])
        cs.append(c)
    return torch.stack(hs), torch.stack(cs)


def sru(x, w, bias, c0, mask):
    """Also gives the last c. Here w may have a matrix for each sequence."""
    x = x * mask[..., None]
    h, c = sru_steps(x.permute(2, 0, 1), *(w @ x).permute(2, 0, 1).chunk(3, -1), bias.chunk(2), c0)
    return h.permute(1, 2, 0), c.permute(1, 2, 0), c[-1]


def sru_bi(x, w, bias, c0, mask):
    """Also gives the last c. Here w may have a matrix for each step."""

    def reordered(array):
        forward, backward = array.chunk(2, -1)
        return torch.cat([forward, backward.flip(0)], -1)

    sums = reordered(x * mask @ w).unflatten(-1, (-1, 3)).unbind(-1)
    h, c = sru_steps(reordered(x * mask), *sums, bias.chunk(2), c0, mask)
    return reordered(h), reordered(c), c[-1]


def add_srus(cases):
    state, wide = (BATCH, FEATURES), (FEATURES, 3 * FEATURES)
    x, c, w, bias = arrays(state, state, wide, [2 * FEATURES])
    outputs = sru_steps(x[None], *(x[None] @ w).chunk(3, -1), bias.chunk(2), c)
    cases.add("sru_cell", [x, c, w, bias], [output[0] for output in outputs])
    for function, shapes in {sru: [(*state, STEPS), wide[::-1]], sru_bi: [(STEPS, *state), wide]}.items():
        x, w, c0, mask, d_last, dh = arrays(*shapes, state, state, state, shapes[0])
        leaves = [leaf.clone().requires_grad_() for leaf in (x, w.expand(len(x), -1, -1), bias, c0)]
        h, c, last = function(*leaves, mask)
        cases.add(function.__name__, [x, w, bias, c0, mask], [h, c])
        gradients = torch.autograd.grad([h, last], leaves, [dh, d_last])
        cases.add(f"{function.__name__}_bp", [x, w, bias, c0, c, d_last, dh, mask], gradients, 4)


with Cases("recurrent_forms") as cases:
    for add_family in (add_lstms, add_rnns, add_srus):
        add_family(cases)
