"""The float ops of ONNX Runtime's own domain, with each of their attributes and optional inputs."""

import itertools

import numpy as np
from node_batch import IS_RECENT_RUNTIME, Fed, floats, in_runtime, random
from onnx import helper, numpy_helper

BATCH, STEPS, HEADS, WIDTH = 2, 5, 4, 16
HIDDEN = HEADS * WIDTH


def sequence(steps=STEPS, hidden=HIDDEN, batch=BATCH):
    return Fed(floats(batch, steps, hidden), (0, 1))


def key_masks(keys):
    """None, and each form of mask."""
    raw = random.integers(0, 2, (BATCH, STEPS, keys), np.int32) | (np.arange(keys) == 0)
    masks = [np.int32([keys, 2]), np.int32([keys - 1, keys, 0, 0]), raw[:, 0], raw]
    return [None, *(Fed(np.int32(mask)) for mask in masks)]


def attention(batch):
    weights, bias = floats(24, 3 * HIDDEN) / 4, floats(3 * HIDDEN)
    for past, unidirectional in itertools.product(
        [None, Fed(floats(2, BATCH, HEADS, 3, WIDTH), (1, 3))], [0, 1]
    ):
        keys = STEPS + (3 if past else 0)
        for mask, addend in zip(key_masks(keys), itertools.cycle([None, floats(1, HEADS, STEPS, keys)])):
            inputs = [sequence(hidden=24), weights, bias, mask, past, None if past else addend]
            batch.add("Attention", inputs, 2 if past else 1, num_heads=HEADS, unidirectional=unidirectional)
    inputs = [sequence(hidden=24), weights, bias, Fed(np.int32([4, 5, 1, 2]))]
    batch.add("Attention", inputs, 2, num_heads=HEADS, scale=0.1, mask_filter_value=-2.0)
    batch.add("Attention", inputs, num_heads=HEADS, qkv_hidden_sizes=[48, 48, 96], scale=0.0)
    # Only ONNX Runtime's GPU kernels take a mask for the longest sequence.
    longest = np.tril(np.ones((BATCH, 1, 9, 9), np.int32))
    expected = in_runtime("Attention", inputs[:3], num_heads=HEADS, unidirectional=1)
    batch.add("Attention", [*inputs[:3], longest], expected=expected, num_heads=HEADS)


def multi_head_attention(batch):
    op, bias = "MultiHeadAttention", floats(2 * HIDDEN + 32)
    for mask, addend in zip(key_masks(7), itertools.cycle([floats(BATCH, 1, STEPS, 7), None])):
        if mask is None or len(mask.array) == BATCH:
            batch.add(op, [sequence(), sequence(7), sequence(7, 32), bias, mask, addend], num_heads=HEADS)
    pasts, bias = [Fed(floats(BATCH, HEADS, 3, WIDTH), (0, 2)) for _ in "kv"], floats(3 * HIDDEN)
    for steps, outputs in [(1, 3), (STEPS, 3), (STEPS, 4)]:
        inputs = [sequence(steps), sequence(steps), sequence(steps), bias, None, None, *pasts]
        batch.add(op, inputs, outputs, num_heads=HEADS, unidirectional=int(outputs == 3), scale=0.3)
    batch.add(op, [sequence(), *pasts, bias], num_heads=HEADS)
    # Only ONNX Runtime's GPU kernels take packed inputs.
    q, k, v = (floats(BATCH, STEPS, HEADS, WIDTH) for _ in "qkv")
    flat = [Fed(x.reshape(BATCH, STEPS, HIDDEN)) for x in (q, k, v)]
    expected = batch.add(op, flat, num_heads=HEADS, unidirectional=1)
    for inputs in [[Fed(np.stack([q, k, v], 3))], [flat[0], Fed(np.stack([k, v], 3))]]:
        batch.add(op, inputs, expected=expected, num_heads=HEADS, unidirectional=1)


def grouped_inputs(counts, steps, held, grows=True, packed=False, dtype=np.float32):
    """The first seven inputs of `GroupQueryAttention`, for a cache that has room for `held` steps."""
    items, widths = len(counts), [2 * HIDDEN] if packed else [HIDDEN, HIDDEN // 2, HIDDEN // 2]
    new = [Fed(floats(items, steps, width).astype(dtype), (0, 1)) for width in widths]
    pasts = [Fed(floats(items, 2, held, WIDTH).astype(dtype), (0, 2) if grows else (0,)) for _ in "kv"]
    return [
        *new,
        *[None] * (3 - len(new)),
        *pasts,
        Fed(np.int32(counts) - 1),
        Fed(np.array(max(counts), np.int32)),
    ]


def group_query_attention(batch):
    def add(inputs, outputs=3, **attributes):
        batch.add("GroupQueryAttention", inputs, outputs, num_heads=HEADS, kv_num_heads=2, **attributes)

    tables, sinks = [floats(20, 8), floats(20, 8)], floats(HEADS)
    # A padded prompt, a token and a later prompt in caches that grow. Then the same, and ragged tokens, in buffers.
    growing = [([5, 3], 5, 0), ([7, 7], 1, 6), ([9], 4, 5)]
    buffers = [([5, 3], 5, 12, False), ([7, 4], 1, 12, False), ([7, 4], 1, 6, False), ([9], 4, 12, False)]
    for counts, steps, *cache in growing + buffers:
        inputs, total = grouped_inputs(counts, steps, *cache), max(counts)
        ids, bias = (
            Fed(random.integers(0, 12, (len(counts), steps))),
            Fed(floats(len(counts), 1, steps, total)),
        )
        add(inputs, scale=0.4)
        add([*grouped_inputs(counts, steps, *cache, packed=True), *tables], do_rotary=1)
        add([*inputs, *tables, ids, bias], do_rotary=1, rotary_interleaved=1, local_window_size=3)
        add([*inputs, None, None, None, None, sinks], softcap=0.7)
        add(inputs, smooth_softmax=1, causal=0)
    for stage in [1, 2]:
        add(grouped_inputs([9], 4, 5), 4, qk_output=stage)
    inputs = grouped_inputs([5, 5], 5, 0)
    add([*inputs[:3], None, None, *inputs[5:]])
    add(grouped_inputs([7, 7], 1, 6, dtype=np.float16))
    if not IS_RECENT_RUNTIME:
        return print("skipped `query_seqlens`, which this ONNX Runtime lacks")
    add([*grouped_inputs([7, 4], 3, 12, False), *tables, *[None] * 7, Fed(np.int32([3, 3]))], do_rotary=1)


def normalized_heads(batch):
    """Only ONNX Runtime's GPU kernels take the weights of these norms."""

    def normalized(x, gains, epsilon):
        heads = x.array.reshape(*x.array.shape[:2], -1, WIDTH)
        heads = heads / np.sqrt(np.mean(heads**2, -1, keepdims=True) + epsilon) * gains
        return Fed(np.float32(heads).reshape(x.array.shape))

    op, attributes = "GroupQueryAttention", {"num_heads": HEADS, "kv_num_heads": 2, "do_rotary": 1}
    inputs, gains = [*grouped_inputs([9], 4, 5), floats(20, 8), floats(20, 8)], list(floats(2, WIDTH))
    for given, epsilons in [
        ({}, [1e-6, 1e-6]),
        ({"qk_norm_epsilon": 0.1, "k_norm_epsilon": 0.5}, [0.1, 0.5]),
    ]:
        expected = in_runtime(
            op, [*map(normalized, inputs[:2], gains, epsilons), *inputs[2:]], 3, **attributes
        )
        batch.add(op, [*inputs, *[None] * 5, *gains], 3, expected=expected, **attributes, **given)


def sliding_window_cache(batch):
    if not IS_RECENT_RUNTIME:
        return print("skipped `sliding_window_cache`, which this ONNX Runtime lacks")
    op, window, tables = "GroupQueryAttention", 4, [floats(30, 8), floats(30, 8)]
    attributes = {"num_heads": HEADS, "kv_num_heads": 2, "do_rotary": 1}
    attributes |= {"sliding_window_cache": 1, "local_window_size": window}
    # Prompts that fit and that do not, ragged tokens, and later prompts.
    runs = [([3, 3], 3), ([11], 11), ([2, 5], 1), ([7, 8, 9], 1), ([9], 3), ([23], 9)]
    for held, (counts, steps) in itertools.product([4, 6], runs):
        inputs = [*grouped_inputs(counts, steps, held), *tables]
        expected, at_once = in_runtime(op, inputs, 3, **attributes), held - window + 1
        # ONNX Runtime leaves the unused steps unspecified.
        for cache, (item, count) in itertools.product(expected[1:], enumerate(counts)):
            cache[item, :, count + min(held - count, 0) // at_once * at_once :] = 0
        batch.add(op, inputs, 3, expected=expected, **attributes)


def rotary_embedding(batch):
    ids, by_head = (
        Fed(random.integers(0, 20, (BATCH, STEPS))),
        Fed(floats(BATCH, HEADS, STEPS, WIDTH), (0, 2)),
    )
    for x, positions, interleaved in itertools.product(
        [sequence(), by_head], [ids, Fed(np.int64([3]))], [0, 1]
    ):
        batch.add("RotaryEmbedding", [x, positions, floats(20, 8), floats(20, 8)], interleaved=interleaved)
        inputs = [x, positions, floats(20, 3), floats(20, 3)]
        batch.add("RotaryEmbedding", inputs, interleaved=interleaved, num_heads=HEADS, rotary_embedding_dim=6)


def causal_convolution(batch):
    if not IS_RECENT_RUNTIME:
        return print("skipped `CausalConvWithState`, which this ONNX Runtime may lack")
    op, weights = "CausalConvWithState", floats(6, 1, 3)
    for steps in [1, STEPS]:
        x = Fed(floats(BATCH, 6, steps), (0, 2))
        batch.add(op, [x, weights, None, Fed(floats(BATCH, 6, 2))], 2, ndim=1, state_window=0)
        batch.add(op, [x, weights, floats(6)], 2, activation="silu")


def normalizations(batch):
    gain, shift, bias = floats(HIDDEN), floats(HIDDEN), floats(HIDDEN)
    for skip in [sequence(), floats(STEPS, HIDDEN)]:
        for op, more in [
            ("SkipLayerNormalization", [shift, bias]),
            ("SkipSimplifiedLayerNormalization", [bias]),
        ]:
            batch.add(op, [sequence(), skip, gain])
            batch.add(op, [sequence(), skip, gain, *more], [1, 0, 0, 1], epsilon=0.1)
            batch.add(op, [sequence(), skip, gain, *more], 4)
    # The default epsilon is tiny.
    batch.add("SkipLayerNormalization", [Fed(floats(1, 2, HIDDEN) / 1e3), floats(1, 2, HIDDEN) / 1e3, gain])
    batch.add("SimplifiedLayerNormalization", [sequence(), gain], 2, domain="")
    ids = [Fed(random.integers(0, limit, (BATCH, STEPS), np.int32), (0, 1)) for limit in (30, 2, 2, 9)]
    words, places, segments = floats(30, HIDDEN), floats(9, HIDDEN), floats(2, HIDDEN)
    op = "EmbedLayerNormalization"
    batch.add(op, [ids[0], None, words, places, None, gain, shift], 2)
    batch.add(
        op, [*ids[:2], words, places, segments, gain, shift, ids[2]], 2, epsilon=0.01, mask_index_type=1
    )
    batch.add(op, [*ids[:2], words, places, segments, gain, shift, *ids[2:]], 3)


def fused(batch):
    x, bias = Fed(4 * floats(3, 7)), floats(7)
    for op, inputs in [
        ("Gelu", [x]),
        ("BiasGelu", [x, bias]),
        ("FastGelu", [x]),
        ("FastGelu", [x, bias]),
        ("QuickGelu", [x]),
    ]:
        batch.add(op, inputs)
    for flags in itertools.product([0, 1], repeat=4):
        attributes = dict(zip(["transA", "transB", "transBatchA", "transBatchB"], flags, strict=True))
        batch.add("FusedMatMul", [Fed(floats(3, 3, 3, 3)), floats(3, 3, 3, 3)], alpha=0.3, **attributes)
    batch.add("FusedMatMul", [Fed(floats(7)), floats(3, 7)], transA=1, transB=1)
    images = [Fed(floats(2, 4, 6, 5)), floats(6, 2, 3, 3), floats(6), Fed(floats(2, 6, 3, 5))]
    window = {"group": 2, "pads": [1, 1, 1, 1], "strides": [2, 1]}
    for name, parameters in [
        ("Relu", []),
        ("Tanh", []),
        ("Sigmoid", []),
        ("LeakyRelu", [0.2]),
        ("Clip", [-0.5, 0.7]),
        ("HardSigmoid", [0.3, 0.4]),
    ]:
        given = {"activation_params": parameters} if parameters else {}
        batch.add("FusedConv", images[: 2 + len(parameters)], activation=name, **window, **given)
    for names, parameters in [
        ("Relu Sigmoid Softplus Softsign Tanh", {}),
        ("Elu LeakyRelu ThresholdedRelu", {"activation_alpha": 0.3}),
        ("HardSigmoid ParametricSoftplus ScaledTanh", {"activation_alpha": 0.3, "activation_beta": 0.6}),
        ("Selu", {"activation_alpha": 0.3, "activation_gamma": 0.6}),
    ]:
        for name in names.split():
            batch.add(
                "FusedGemm", [x, floats(5, 7), floats(5)], activation=name, transB=1, beta=0.5, **parameters
            )


def rarities(batch):
    """Parts of ONNX itself that its own cases leave out."""
    boxes = np.float32([[0, 1, 1, 9, 7], [1, -4, 3, 30, 5], [1, 5, 5, 2, 2], [0, 40, 40, 50, 50]])
    batch.add(
        "MaxRoiPool", [Fed(floats(2, 3, 8, 9)), Fed(boxes)], domain="", pooled_shape=[2, 3], spatial_scale=0.5
    )
    for indices in [[1, 6, 11], [[0, 1], [1, 2], [2, 3]]]:
        parts = map(numpy_helper.from_array, [floats(3), np.int64(indices)], ["values", "indices"])
        batch.add("Add", [Fed(floats(3, 4)), helper.make_sparse_tensor(*parts, [3, 4])], domain="")


FAMILIES = [
    attention,
    multi_head_attention,
    group_query_attention,
    normalized_heads,
    sliding_window_cache,
    rotary_embedding,
    causal_convolution,
    normalizations,
    fused,
    rarities,
]
