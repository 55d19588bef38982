"""Random ops, from Philox4x32-10 as Salmon, Moraes, Dror and Shaw define it."""

import numpy as np
from cases import Cases


def block(seed, counter):
    key, words = [seed % 2**32, seed >> 32], [counter, 0, 0, 0]
    for _ in range(10):
        (a, a_low), (b, b_low) = divmod(0xD2511F53 * words[0], 2**32), divmod(0xCD9E8D57 * words[2], 2**32)
        words = [b ^ words[1] ^ key[0], b_low, a ^ words[3] ^ key[1], a_low]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return words


def words(seed, count):
    return np.array([word for counter in range(count // 4 + 1) for word in block(seed, counter)])[:count]


def uniform(seed, *shape):
    return words(seed, np.prod(shape)).reshape(shape) / 2**32


def normal(seed, count):
    first, second = ((words(seed, count + count % 2) >> 8) / 2**24).reshape(-1, 2).T
    points = np.sqrt(-2 * np.log(1 - first)) * np.exp(2j * np.pi * second)
    return points.view(np.float64)[:count]


if __name__ == "__main__":
    assert block(0, 0) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8], "the published words"
    with Cases("randomness") as cases:
        big, shape = 2**63 + 5, np.array([3, 5])
        cases.add("random_uniform", [shape], [uniform(0, 3, 5).astype("float32")], seed=0)
        for dtype in ("float16", "float64", "int32"):
            values = uniform(big, 3, 5) * 9 - 2
            expected = (np.floor(values) if dtype == "int32" else values).astype(dtype)
            cases.add("random_uniform", [shape], [expected], min=-2, max=7, dtype=dtype, seed=big)
        bounds_and_seed = [shape, np.float32(1), np.float32(3), np.uint64(big)]
        cases.add("random_uniform", bounds_and_seed, [(uniform(big, 3, 5) * 2 + 1).astype("float32")])
        cases.add("random_normal", [], [normal(3, 1031).astype("float32")], shape=[1031], seed=3)
        args = {"shape": [7], "mean": 1, "stddev": 2, "dtype": "float64"}
        cases.add("random_normal", [None, np.int64(-1)], [normal(2**64 - 1, 7) * 2 + 1], **args)
        for probability in (0, 0.3, 1):
            expected = (uniform(4, 3, 5) < probability).astype("float32")
            cases.add("random_bernoulli", [shape], [expected], probability=probability, seed=4)
        x, args = np.arange(15, dtype="float32").reshape(3, 5) - 7, {"keep_probability": 0.6, "seed": 9}
        for noise in (None, np.array([1, 5])):
            scale = (uniform(9, *(shape if noise is None else noise)) < 0.6) / np.float32(0.6)
            cases.add("dropout", [x, noise], [x * scale], **args)
            cases.add("dropout_bp", [x, x + 2, noise], [(x + 2) * scale], **args)
