"""Random ops that work from uniform numbers. `tests/suite/distributions.rs` checks the distributions themselves."""

import numpy as np
import torch
from cases import Cases
from randomness import block, uniform, words
from scipy import special, stats


def gamma(seed, alphas):
    """Marsaglia and Tsang's method, without its squeeze."""
    low, high = map(int, words(seed, 2))
    for at, alpha in enumerate(alphas):
        d, counter = alpha + (alpha < 1) - 1 / 3, at
        while True:
            radius, turn, u, boost = (np.array(block(low | high << 32, counter)) + 0.5) / 2**32
            z = np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * turn)
            cube, counter = (1 + z / np.sqrt(9 * d)) ** 3, counter + 2**48
            if cube > 0 and np.log(u) < z * z / 2 + d * (1 - cube + np.log(cube)):
                break
        yield d * cube * (boost ** (1 / alpha) if alpha < 1 else 1)


with Cases("distributions") as cases:
    args = {"shape": [9], "dtype": "float64", "seed": 3}
    cases.add("random_exponential", [], [stats.expon.ppf(uniform(3, 9), scale=0.25)], rate=4, **args)

    alpha, beta = np.array([0.1, 0.5, 1, 3, 40, 5e3, 2e4]), np.float64(2)
    x = np.array(list(gamma(5, alpha)))
    cases.add("random_gamma", [None, alpha, beta], [x / beta], seed=5)
    quantile, step = special.gammainc(alpha, x), 1e-5 * alpha
    slope = (special.gammaincinv(alpha + step, quantile) - special.gammaincinv(alpha - step, quantile)) / (
        2 * step
    )
    gradients = [slope / beta, -x.sum() / beta**2]
    cases.add("random_gamma_bp", [None, alpha, beta, None, np.ones(7)], gradients, slack=2e4, seed=5)

    low, high = map(int, words(7, 2))
    shares = (np.array([block(low | high << 32, at)[0] for at in range(12)]).reshape(4, 3) + 0.5) / 2**32
    rates = np.float32([0, 0.5, 9])
    cases.add(
        "random_poisson", [np.int32([4]), rates], [np.float32(stats.poisson.ppf(shares, rates))], seed=7
    )

    logits = np.array([[0, 1, -np.inf, 2], [900, 901, 899, 0]])
    ends = special.softmax(logits, 1).cumsum(1)
    drawn = np.array(
        [np.searchsorted(row, points) for row, points in zip(ends, uniform(2, 2, 9), strict=True)]
    )
    cases.add("random_multinomial", [logits], [drawn], count=9, seed=2)
    cases.add("random_multinomial", [logits.T, np.int32(9)], [np.int32(drawn.T)], iArgs=[1, 9], seed=2)

    grid = np.arange(35, dtype=np.int32).reshape(5, 7)
    top, left = (uniform(4, 2) * [4, 5]).astype(int)
    cases.add("random_crop", [grid], [grid[top : top + 2, left : left + 3]], shape=[2, 3], seed=4)
    cases.add("random_crop", [grid, np.int32([2, 3])], [grid[top : top + 2, left : left + 3]], iArgs=[4])
    equal_rows = np.tile(grid[0], (3, 1))
    cases.add("random_shuffle", [equal_rows], [equal_rows], seed=1)

    # PyTorch's own results for 0 and 1 give what a dropped element becomes, and the line that a kept one is on.
    torch.manual_seed(0)
    dropped, at_0 = torch.alpha_dropout(torch.zeros(99), 0.4, True).unique().numpy()
    at_1 = torch.alpha_dropout(torch.ones(99), 0.4, True).max().numpy()
    x, kept = grid.astype(np.float32) / 8, uniform(9, 5, 7) < 0.6
    args = {"keep_probability": 0.6, "seed": 9}
    cases.add("alpha_dropout", [x], [np.where(kept, at_0 + x * (at_1 - at_0), dropped)], **args)
    cases.add("alpha_dropout_bp", [x, x + 2], [(x + 2) * (at_1 - at_0) * kept], **args)
    cases.add("alpha_dropout_bp", [x, x + 2], [(x + 2) * 3 * kept], iArgs=[9], tArgs=[0.6, 3, 1, -2])
