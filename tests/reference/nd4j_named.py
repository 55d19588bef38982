"""ND4J's declarable ops, called with args by position."""

import losses
import torch
import torch.nn.functional as F
from cases import Cases
from layers import attention, lrn, multi_head, random
from randomness import normal, uniform
from torch import tensor

INT32, FLOAT64 = 9, 6


def elementwise(add):
    x = random(2, 3) * 4
    add("elu", [x], F.elu(x, 2), t=[2])
    add("lrelu", [x], F.leaky_relu(x, 0.3), t=[0.3])
    add("relu", [x], x.clamp(1), t=[1])
    add("relu6", [x], x.clamp(1, 6), t=[1])
    add("clipbyvalue", [x], x.clamp(-1, 2), t=[-1, 2])
    add("cast", [x], x.int(), i=[INT32])
    add("boolean_and", [x, tensor([0, 2, 0])], tensor([[False, True, False]] * 2), i=[])
    add("select", [tensor([True, False]), x, -x], x * tensor([[1], [-1]]), i=[])
    cube, alpha = random(2, 3, 2), random(3)
    add("prelu", [cube, alpha], F.prelu(cube, alpha), i=[2])


def reductions(add):
    x = random(2, 3, 2)
    plain = {"max": torch.amax, "mean": torch.mean, "min": torch.amin, "prod": torch.prod, "sum": torch.sum}
    plain |= {"norm1": lambda x, *rest: x.norm(1, *rest), "norm2": lambda x, *rest: x.norm(2, *rest)}
    for name, function in plain.items():
        add(f"reduce_{name}", [x], function(x, 1, True), i=[1], t=[0], b=[True])
    add("reduce_sum", [x, tensor([0])], x.sum(0, True), i=[1], t=[1])
    add("reduce_sum", [x], x.sum(), i=[2**31 - 1])
    add("reduce_logsumexp", [x], x.logsumexp((0, 2), True), i=[0, 2], t=[1])
    add("reduce_stdev", [x], x.std(1), i=[1], b=[False, True])
    add("reduce_variance", [x], x.var(1, correction=0, keepdim=True), i=[1], t=[1, 0])
    add("argmax", [x], x.argmax(1, True).int(), i=[1], b=[True], d=["int32"])
    add("argmin", [x], x.argmin(2), i=[2])
    add("moments", [x], *torch.var_mean(x, 1, correction=0, keepdim=True)[::-1], i=[1], t=[1])
    add("cumsum", [x], x.cumsum(1) - x, i=[1, 0, 1])
    add("standardize", [x], F.layer_norm(x, [3, 2], eps=0), i=[1, 2])
    add("clipbynorm", [x], x.renorm(2, 0, 0.5), i=[1, 2], t=[0.5])


def layers(add):
    x, w, cube, row = random(3, 2), random(3, 4), random(2, 3, 4), random(3)
    add("matmul", [x, w], 2 * (x.T @ w).T, i=[1, 0, 1], t=[2, 0])
    add("tensormmul", [cube, x], torch.einsum("abc,ba->c", cube, x), i=[2, 0, 1, 2, 1, 0])
    add("xw_plus_b", [cube[0], w, row], F.linear(cube[0], w, row), i=[1])
    add("softmax", [x], x.softmax(0), i=[0])
    add("log_softmax", [x], x.log_softmax(0), i=[0])
    add("biasadd", [cube, row], cube + row[:, None], b=[True])
    add("layer_norm", [cube, row, row], F.group_norm(cube, 1, row, row, eps=0), i=[1, 2])
    add("layer_norm", [cube, w[0]], F.layer_norm(cube, [4], w[0], eps=0), i=[2], b=[False])
    mean, variance = random(3), random(3).abs()
    normalised = F.batch_norm(cube, mean, variance, eps=0.1)
    add("batchnorm", [cube, mean, variance, row], normalised * row[:, None], i=[1, 0, 1], t=[0.1])
    add("batchnorm", [cube, mean, variance, row], normalised + row[:, None], i=[0, 1, 1], t=[0.1])
    image = cube[..., None]
    y = F.batch_norm(image, None, None, row, mean, training=True, eps=0.1)
    inputs = [image, row, mean, random(0), random(0)]
    add("fused_batch_norm", inputs, y, cube.mean((0, 2)), cube.var((0, 2)), i=[1, 1], t=[0.1])
    add("lrn", [cube[None]], lrn(cube[None], 1, 2, 0.3, 0.75), i=[1], t=[2, 0.3, 0.75])
    add("dot_product_attention", [cube] * 3, attention(cube, cube, cube, scaled=False), i=[0, 0])
    inputs = [cube] * 3 + [random(2, 2, 3), random(2, 2, 3), random(2, 2, 3), random(4, 2)]
    add("multi_head_dot_product_attention", inputs, multi_head(*inputs), i=[1, 0])
    for mode, (op, (_, args)) in enumerate(losses.WEIGHTED.items()):
        inputs, loss = losses.inputs_of(op), losses.weighted(op, losses.REDUCTIONS[mode % 4])
        add(op, inputs, loss(*inputs), i=[mode % 4], t=list(args.values()))
    add("softmax_cross_entropy_loss_with_logits", [x, x], losses.softmax_loss(x.T, x.T), i=[0])
    shape = tensor([3, 2])
    add("dropout", [x], x * tensor(uniform(7, 3, 2) < 0.5) * 2, i=[7], t=[0.5])
    add("random_bernoulli", [shape], tensor(uniform(0, 3, 2) < 0.7).float(), t=[0.7], seed=0)
    add("random_normal", [shape], tensor(normal(0, 6) * 3 + 1).float().reshape(3, 2), t=[1, 3], seed=0)
    add("randomuniform", [shape], uniform(0, 3, 2) * 2 + 1, i=[FLOAT64], t=[1, 3], seed=0)


def windows(add):
    def last(x):
        return x.movedim(1, -1)

    x, w, bias = random(1, 2, 5, 4), random(3, 2, 2, 3), random(3)
    # Kernel, strides, padding, dilation and padding mode, no two of them alike.
    window, moves = [2, 3, 2, 1, 0, 1, 2, 1, 0], {"stride": (2, 1), "padding": (0, 1), "dilation": (2, 1)}
    add("conv2d", [last(x), w, bias], last(F.conv2d(x, w, bias, **moves)), i=[*window, 1, 1])
    same = F.conv2d(F.pad(x, (1, 1, 0, 1)), w)
    add("conv2d", [x, w.permute(2, 3, 1, 0)], same, i=[2, 3, 1, 1, 9, 9, 1, 1, 1])
    causal = F.conv1d(F.pad(x[:, :, 0], (4, 0)), w[:, :, 0], dilation=2)
    add("conv1d", [last(x[:, :, 0]), w[:, :, 0]], last(causal), i=[3, 1, 0, 2, 2, 1, 1])
    volume, window3 = random(1, 2, 3, 5, 4), [1, 2, 3, 2, 2, 1, 0, 0, 1, 1, 1, 1, 0]
    moves3 = {"stride": (2, 2, 1), "padding": (0, 0, 1)}
    add("conv3dnew", [volume, w[:, :, None]], F.conv3d(volume, w[:, :, None], **moves3), i=[*window3, 0, 1])
    flipped = w.transpose(0, 1)
    add("deconv2d", [x, flipped, bias], F.conv_transpose2d(x, flipped, bias, **moves), i=[*window, 0, 1])
    y = F.conv2d(x, w, **moves)
    add("deconv2d_tf", [tensor(x.shape), w, y], F.conv_transpose2d(y, w, **moves), i=[*window, 0, 1])
    depthwise, pointwise = F.conv2d(x, flipped.reshape(6, 1, 2, 3), groups=2, **moves), random(2, 6, 1, 1)
    add("depthwise_conv2d", [x, w], depthwise, i=[*window, 0, 1])
    add("sconv2d", [x, w, pointwise], F.conv2d(depthwise, pointwise), i=[*window, 0, 1])
    columns = F.unfold(x, (2, 3), **moves)
    add("im2col", [x], columns.reshape(1, 2, 2, 3, 2, 4), i=window, t=[0])
    folded = F.fold(columns, (5, 4), (2, 3), **moves)
    add("col2im", [columns.reshape(1, 2, 2, 3, 2, 4)], folded, i=[2, 1, 0, 1, 5, 4, 2, 1])
    add("maxpool2d", [last(x)], last(F.max_pool2d(x, (2, 3), **moves)), i=[*window, 0, 1])
    add("avgpool2d", [x], F.avg_pool2d(x, (2, 3), (2, 1), (0, 1)), i=[2, 3, 2, 1, 0, 1, 1, 1, 0, 1, 0])
    add("maxpool3dnew", [volume], F.max_pool3d(volume, (1, 2, 3), **moves3), i=[*window3, 0, 0])
    average = F.avg_pool3d(volume, (1, 2, 3), count_include_pad=False, **moves3)
    add("avgpool3dnew", [last(volume)], last(average), i=[*window3, 0, 1])
    small = random(1, 2, 2, 2)
    large = F.interpolate(small, scale_factor=(2, 3))
    add("upsampling2d", [small], large, i=[2, 3, 1])
    add("upsampling2d_bp", [small, large], small * 6, i=[1])
    bilinear = F.interpolate(small, (3, 4), mode="bilinear", align_corners=True)
    add("resize_bilinear", [last(small)], last(bilinear), i=[3, 4], b=[True, False])
    nearest = F.interpolate(x, (3, 3), mode="nearest-exact")
    add("resize_nearest_neighbor", [last(x)], last(nearest), i=[3, 3], b=[False, True])


def training(add):
    g, first, second = random(3), random(3), random(3).abs()
    add("sgd_updater", [g], g * 0.3, t=[0.3])
    velocity = 0.8 * first - 0.3 * g
    add("nesterovs_updater", [g, first], 0.8 * first - 1.8 * velocity, velocity, t=[0.3, 0.8])
    u, m = 0.7 * second + 0.3 * g**2, 0.8 * first + 0.2 * g
    add("rms_prop_updater", [g, second], 0.3 * g / (u.sqrt() + 0.1), u, t=[0.3, 0.7, 0.1])
    update = 0.3 * (1 - 0.7**3) ** 0.5 / (1 - 0.8**3) * m / (u.sqrt() + 0.1)
    add("adam_updater", [g, second, first], update, u, m, i=[2], t=[0.3, 0.8, 0.7, 0.1])

    lstm, x, c0 = torch.nn.LSTM(3, 2, bias=False, batch_first=True), random(1, 4, 3), random(1, 2)
    sequence, (_, c) = lstm(x, (torch.zeros(1, 1, 2), c0[None]))
    inputs = [x, lstm.weight_ih_l0.T, lstm.weight_hh_l0.T, c0]
    flags = [False, False, False, True, False, True, False, True]
    add("lstmLayer", inputs, sequence, c[0], i=[1, 0, 2, 0, 0], t=[0], b=flags)
    h0, w, peepholes, bias = random(1, 2), random(5, 8), random(3, 2), random(8)
    i, z, f, o = (torch.cat([x[:, 0], h0], 1) @ w + bias).chunk(4, 1)
    i, z, f = (i + c0 * peepholes[0]).sigmoid(), z.tanh(), (f + 0.5 + c0 * peepholes[1]).sigmoid()
    c = (i * z + f * c0).clamp(-9, 9)
    o = (o + c * peepholes[2]).sigmoid()
    inputs = [x[:, 0], c0, h0, w, *peepholes, bias]
    add("lstmBlockCell", inputs, i, c, f, o, z, c.tanh(), o * c.tanh(), i=[1], t=[0.5, 9])


def creation(add):
    x, shape = random(3, 4), tensor([2, 3])
    add("create", [shape], torch.zeros(2, 3).int(), i=[99, INT32], b=[True])
    add("fill", [shape], torch.full((2, 3), 2.5), i=[4], t=[2.5])
    add("fill", [shape, tensor(7.0)], torch.full((2, 3), 7.0), i=[5])
    add("lin_space", [], torch.linspace(1, 2, 5).double(), i=[5], t=[1, 2], d=["float64"])
    add("ones_as", [x], torch.ones(3, 4).int(), d=["int32"])
    add("zeros_as", [x], torch.zeros(3, 4).int(), d=["int32"])
    add("range", [], torch.arange(4).int(), i=[4], d=["int32"])
    add("range", [], torch.arange(1, 2, 0.25), t=[1, 2, 0.25])
    add("eye", [], torch.eye(2, 3).double().expand(2, 2, 3), i=[-99, 2, 3, 2], t=[FLOAT64])
    add("eye", [], torch.eye(2), i=[2])
    add("matrix_band_part", [x], x.triu().tril(1), i=[0, 1])
    add("onehot", [shape], F.one_hot(shape, 4).T * 3.0 + 2, i=[0, 4], t=[5, 2])


def shapes(add):
    x = torch.arange(24.0).reshape(2, 3, 4)
    add("expand_dims", [x, tensor(0)], x[:, None], i=[1])
    add("flatten_2d", [x], x.reshape(6, 4), i=[2])
    add("permute", [x], x.permute(1, 2, 0), i=[1, 2, 0])
    add("transpose", [x, tensor([0, 2, 1])], x.mT, i=[1, 2, 0])
    add("reshape", [x], x.reshape(4, 6), i=[4, -1])
    add("reshape", [x, tensor([4, 6])], x.numpy().reshape(4, 6, order="F"), i=[-102, 24])
    add("shape_of", [x], tensor([2, 3, 4]).int(), i=[INT32])
    add("size_at", [x], tensor(3), i=[1])
    add("squeeze", [x[None, :1]], x[:1], i=[1])
    add("concat", [x, x], torch.cat([x, x], 1), i=[1])
    add("concat", [x, x, tensor(2)], torch.cat([x, x], 2), b=[True])
    add("stack", [x, -x], torch.stack([x, -x], 1), i=[1])
    add("unstack", [x], *x.unbind(1), i=[1])
    add("split", [x], *x.chunk(2, 2), i=[2, 2])
    add("split", [tensor(1), x], *x.chunk(3, 1), i=[3])
    add("split_v", [x, tensor([1, 3])], *x.split([1, 3], 2), i=[2])
    add("tile", [x[0]], x[0].tile(2, 1), i=[2, 1])
    add("repeat", [x[0]], x[0].repeat_interleave(tensor([1, 0, 2]), 0), i=[1, 0, 2, 0])
    paddings = tensor([[0, 0], [1, 2]])
    add("pad", [x[0], paddings], F.pad(x[0], (1, 2), value=7), i=[0], t=[7])
    add("pad", [x[0], paddings], F.pad(x[0], (1, 2), "reflect"), i=[1])
    add("mirror_pad", [x[0], paddings], x[0][:, [0, 0, 1, 2, 3, 3, 2]], i=[1])
    deep, wide = x[0, :1, :, None, None], x[0, :1].reshape(1, 1, 2, 2)
    add("depth_to_space", [deep], wide, i=[2, 0])
    add("space_to_depth", [wide.movedim(1, -1)], deep.movedim(1, -1), i=[2, 1])


def indexing(add):
    x, ids = random(3, 4), tensor([2, 0, 2])
    add("gather", [x, ids], x[:, ids], i=[1], b=[True])
    add("gather", [x], x[:, [3, 0]], i=[1, 3, 0])
    add("gather_nd", [x, ids[:, None]], x[ids], b=[True])
    add("embedding_lookup", [x, ids], x[ids], i=[0])
    add("reverse", [x], x.flip(1), i=[1])
    reversed_rows = torch.stack(
        [torch.cat([row[:n].flip(0), row[n:]]) for row, n in zip(x, ids, strict=True)]
    )
    add("reverse_sequence", [x, ids], reversed_rows, i=[1, 0])
    add("slice", [x], x[1:, 1:3], i=[1, 1, -1, 2])
    add("strided_slice", [x], x[1, :3:2], i=[2, 0, 0, 0, 1, 1, 2, 2, 3, 1, 2])
    add("strided_slice", [x, tensor([0, 1]), tensor([0, 0]), tensor([1, 1])], x[..., 1:], i=[0, 1, 2, 0, 0])
    add("top_k", [x], *x.topk(2), i=[2], b=[True])
    flags, rows, updates, zeros = [False, True], tensor([2, 0]), random(2, 4), torch.zeros(3, 4)
    add("scatter_add", [x, ids, x], x.index_add(0, ids, x), b=flags)
    add("scatter_upd", [x, rows, updates], x.index_copy(0, rows, updates), b=flags)
    add("scatter_nd", [ids[:, None], x, tensor([3, 4])], zeros.index_add(0, ids, x), b=flags)
    add("scatter_nd_add", [x, ids[:, None], x], x.index_add(0, ids, x), b=flags)
    add("scatter_nd_update", [x, rows[:, None], updates], x.index_copy(0, rows, updates), b=flags)
    add("unsorted_segment_sum", [x, ids], torch.zeros(4, 4).index_add(0, ids, x), i=[4])
    # The second box overlaps the first too much, and the last scores too little.
    boxes, scores = tensor([[0, 0, 1, 1], [0, 0, 1, 0.9], [2, 2, 3, 3], [4, 4, 5, 5]]), tensor([9.0, 8, 7, 1])
    for op in ("non_max_suppression", "non_max_suppression_v3"):
        add(op, [boxes, scores], tensor([0, 2]).int(), i=[3], t=[0.5, 2])


def relatives(add):
    """Ops that share their patterns with those above."""
    x, ids, rows, updates = random(3, 4), tensor([2, 0, 2]), tensor([2, 0]), random(2, 4)
    add("reduce_norm_max", [x], x.abs().amax(1, True), i=[1], b=[True])
    add("reduce_sqnorm", [x], x.square().sum(0), i=[0])
    add("cumprod", [x], x.flip(1).cumprod(1).flip(1), i=[0, 1, 1])
    scatters = {
        "sub": torch.sub,
        "mul": torch.mul,
        "div": torch.div,
        "max": torch.maximum,
        "min": torch.minimum,
    }
    for name, function in scatters.items():
        add(
            f"scatter_{name}", [x, rows, updates], x.index_copy(0, rows, function(x[rows], updates)), b=[True]
        )
    add("scatter_nd_sub", [x, ids[:, None], x], x.index_add(0, ids, -x), b=[True, True])
    segments = {"max": torch.amax, "min": torch.amin, "mean": torch.mean, "prod": torch.prod}
    segments["sqrt_n"] = lambda x, axis: x.sum(axis) / len(x) ** 0.5
    for name, function in segments.items():
        add(f"unsorted_segment_{name}", [x, ids // 2], torch.stack([x[1], function(x[::2], 0)]), i=[2])
    image, w, window = random(1, 2, 5, 4), random(3, 2, 2, 3), [2, 3, 2, 1, 0, 0, 1, 1, 0]
    add("pnormpool2d", [image], F.lp_pool2d(image, 2, (2, 3), (2, 1)), i=[*window, 2, 0])
    dy = random(1, 3, 2, 2)
    dx = torch.nn.grad.conv2d_input(image.shape, w, dy, (2, 1))
    add("conv2d_input_bp", [tensor(image.shape), w, dy], dx, i=[*window, 0, 1])
    volume, w = random(1, 3, 1, 2, 2), w[:, :, None]
    window = [1, 2, 3, 1, 2, 1, 0, 0, 0, 1, 1, 1, 0, 0, 1]
    add("deconv3d", [volume, w], F.conv_transpose3d(volume, w, stride=(1, 2, 1)), i=window)
    large = F.interpolate(volume, scale_factor=(2, 1, 3))
    add("upsampling3d", [volume], large, i=[2, 1, 3, 1])
    add("upsampling3d_bp", [volume, large], volume * 6, i=[1])


def rarer_ops(add):
    x, other, labels, weight = random(3, 4), random(3, 4), (random(3, 4) > 0).float(), tensor(0.5)
    image, box = random(1, 2, 2, 1), tensor([[0.0, 0, 1, 1]])
    add("crop_and_resize", [image, box, tensor([0]), tensor([2, 2])], image, i=[0], t=[0])
    add("svd", [x.double()], torch.linalg.svdvals(x.double()), i=[0, 0, 16])
    add("tri", [], torch.ones(3, 4).tril(1), i=[3, 4, 1])
    add("cosine_distance_loss", [x, weight, other], (1 - (x * other).sum(1)).sum() / 2, i=[1, 1])
    add("hinge_loss", [x, weight, labels], (1 - (2 * labels - 1) * x).relu().sum() / 2, i=[1])
    add("log_poisson_loss", [x, weight, labels], F.poisson_nll_loss(x, labels, reduction="sum") / 2, i=[1, 0])
    # ND4J counts each pair twice, which makes four times the variance of the errors.
    add("mean_pairwssqerr_loss", [x, weight, other], (x - other).var(1).sum() * 4 / 2, i=[1])
    ids = tensor([1, 0, 1])
    add("confusion_matrix", [ids, ids], tensor([1, 2, 0]).diag(), i=[3])
    add("dynamic_partition", [x, ids], x[1:2], x[::2], i=[2])
    add("argamax", [x], x.abs().argmax(1), i=[1])
    add("argamin", [x], x.abs().argmin(0), i=[0])
    add("random_exponential", [tensor([3, 2])], -tensor(-uniform(0, 3, 2)).log1p().float() / 2, t=[2], seed=0)
    w, recurrent, bias = random(4, 2), random(2, 2), random(4)
    h = (x @ w + bias[:2] + bias[2:]).tanh()
    add("dynamic_rnn", [x[None], w, recurrent, bias], h[None], h, i=[1])


def conversions(add):
    """Inputs in the dtypes and shapes that only a call by position takes."""
    x, ids = random(2, 3), tensor([[1, 0]])
    add("tile", [x, tensor([[2.0, 1.0]])], x.tile(2, 1), i=[])
    add("gather", [x, tensor([2.0, 0.0])], x[:, [2, 0]], i=[1])
    add("sigmoid", [ids], ids.sigmoid(), i=[])
    add("concat", [x[0], x[1, 0]], x.flatten()[:4], i=[0])
    add("mirror_pad", [tensor(3.0), tensor([1, 1])], tensor([3.0] * 3), i=[1])
    add("reshape", [torch.zeros(2, 0, 6)], torch.zeros(0, 3, 4), i=[0, 3, -1])
    add("squeeze", [x[None]], x, i=[0, 1])
    add("squeeze", [x], x, i=[1])
    add("triu", [x[0]], x[0].expand(3, 3).triu(1), i=[1])
    square = random(3, 3)
    add("triu_bp", [x[0], square], square.triu(1).sum(0), i=[1])
    add("select", [tensor([[True, False, True]]), square, -square], square * tensor([[1], [-1], [1]]), i=[])
    add("embedding_lookup", [x, -x, ids], torch.stack([-x, x]), i=[0])
    add("scatter_add", [x, ids, x], x + x.flip(0), i=[])
    add("toggle_bits", [ids, -ids], ~ids, ~-ids, i=[])
    add("bitcast", [x], x.view(torch.int32), i=[INT32])
    add("rank", [x], tensor(2).int(), i=[])
    add("range", [], torch.arange(1, 7, 2).int(), i=[1, 7, 2])
    add("fill", [tensor([2])], tensor([4, 4]).int(), i=[4])
    add("sequence_mask", [tensor([1, 2])], torch.ones(2, 3).tril().double(), i=[3, FLOAT64])
    base, power = tensor([2.0, -3.0]), tensor([3.0, 2.0])
    add("Pow_bp", [base, power, torch.ones(2)], tensor([12.0, -6.0]), tensor([8 * base[0].log(), 0]), i=[])
    cube, mean, variance = random(2, 3, 4), random(2, 1, 4), random(2, 1, 4).abs()
    add("prelu", [cube, x[0]], F.prelu(cube, x[0]), i=[0, 2])
    add("batchnorm", [cube, mean, variance], (cube - mean) / (variance + 0.1).sqrt(), i=[0, 0, 0, 2], t=[0.1])
    weights, labels = random(2, 1), random(2, 3).softmax(1)
    terms = F.cross_entropy(x, labels, reduction="none")[:, None]
    add("softmax_cross_entropy_loss", [x, weights, labels], terms * weights, i=[0], t=[0])
    gradients = (x.softmax(1) - labels) * weights, terms, -x.log_softmax(1) * weights
    add("softmax_cross_entropy_loss_grad", [x, weights, labels], *gradients, i=[1], t=[0])
    image, w, window = random(1, 2, 3, 3), random(1, 2, 2, 2), [2, 2, 1, 1, 0, 0, 1, 1, 0, 0, 1]
    depthwise = F.conv2d(image, w.transpose(0, 1), x[0, :2], groups=2)
    add("sconv2d", [image, w, x[:1, :2]], depthwise, i=window)
    columns = random(1, 1, 2, 2, 2, 2)
    folded = F.fold(columns.reshape(1, 4, 4), (3, 3), 2)
    add("col2im", [columns], folded[..., :2, :2], i=[1, 1, 0, 0, 2, 2, 1, 1, 0])


def loose_vectors(add):
    x, w, bias = random(3, 2), random(2, 4), random(1, 4)
    add("concat", [tensor([]).int(), x, torch.zeros(0, 5), x], torch.cat([x, x], 1), i=[1])
    add("relu_layer", [x, w, bias], (x @ w + bias).relu(), i=[])
    sums = torch.stack([x[0] + x[1], x[2]])
    add("segment_sum", [x, tensor([[0, 0, 1]])], sums, i=[])
    add("unsorted_segment_sum", [x, tensor([[1], [1], [0]])], sums.flip(0), i=[2])
    add("dynamic_stitch", [tensor([2.0, 0.0]), tensor([1.0]), x[:2], x[2:]], x[[1, 2, 0]], i=[])
    boxes = tensor([[0.0, 0, 1, 1], [2, 2, 3, 3]])
    add("non_max_suppression", [boxes, tensor([[0.2, 0.9]])], tensor([1, 0]).int(), i=[2])


def ctc(add):
    logits, labels = random(2, 5, 4).requires_grad_(), tensor([[1, 2], [0, 0]]).int()
    scores, lengths = logits.log_softmax(2), [tensor([2, 1]).int(), tensor([5, 4]).int()]
    loss = F.ctc_loss(scores.transpose(0, 1), labels, *lengths[::-1], blank=3, reduction="none")
    add("ctc_loss", [labels, scores, *lengths], loss, i=[3])
    add("ctc_loss_grad", [labels, scores, *lengths], *torch.autograd.grad(loss.sum(), logits), i=[3])
    # Three paths spell the label 1 in two frames.
    scores = tensor([[[0.1, 0.6, 0.3], [0.1, 0.4, 0.5]]]).log()
    best = tensor([[[1, 0]]]).int(), tensor([[0.6 * 0.4 + 0.6 * 0.5 + 0.3 * 0.4]]).log(), tensor([[1]]).int()
    add("ctc_beam", [scores, tensor([2]).int()], *best, i=[-1, 9, 1])


if __name__ == "__main__":
    with Cases("nd4j_named") as cases:

        def add(op, inputs, *outputs, **lists):
            args = {name if name == "seed" else f"{name}Args": values for name, values in lists.items()}
            cases.add(op, inputs, outputs, 4, **args)

        for family in (elementwise, reductions, layers, windows, creation, shapes, indexing, training):
            family(add)
        for family in (conversions, ctc, relatives, rarer_ops, loose_vectors):
            family(add)
