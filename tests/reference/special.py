"""The special functions: their edges from SciPy, and for `tests/suite/special.rs` exact values from mpmath."""

import itertools
import json
from pathlib import Path

import mpmath
import numpy as np
from cases import Cases
from scipy import special

mpmath.mp.dps = 60
RANDOM = np.random.default_rng(0)
INF, NAN = np.inf, np.nan


def grid(*axes):
    return [np.array(column, np.float64) for column in zip(*itertools.product(*axes), strict=True)]


def edges(cases):
    x = np.array([-3, -2.5, -0.0, 0, 1e-300, 0.5, 1, 2, 1e300, INF, NAN])
    cases.add("lgamma", [x], [special.gammaln(x)])
    cases.add("digamma", [x], [special.digamma(x)])
    cases.add("digamma", [np.array([-2.0, 0, 1])], [np.array([INF, INF, -np.euler_gamma])], iArgs=[])
    n, x = grid([0, 1, 2], [-2.25, 0, 0.5, 30, NAN])
    cases.add("polygamma", [n.astype(np.int32), x], [special.polygamma(n, x)])
    cases.add("polygamma", [np.array([-1, 1.5]), np.float64(2)], [np.full(2, NAN)])
    s, q = grid([0.5, 1, 2, 2.5], [-2, -1.25, 0, 1])
    cases.add("zeta", [s, q], [special.zeta(s, q)])
    a, x = grid([-1, 0, 2, INF, NAN], [-1, 0, 2, INF, NAN])
    is_number = ~np.isnan(a + x)
    cases.add("igamma", [a, x], [np.where(is_number, special.gammainc(a, x), NAN)])
    cases.add("igammac", [a, x], [np.where(is_number, special.gammaincc(a, x), NAN)])
    a, b, x = grid([-1, 2, NAN], [-1, 0.5], [-1, 0, 0.3, 1, 2])
    cases.add("betainc", [a, b, x], [special.betainc(a, b, x)])


def spread(low, high):
    """A number between two powers of 10."""
    return float(f"{10 ** RANDOM.uniform(low, high):.6g}")


def tail(log_density, x, end, width):
    """The integral from `x` to `end`, for parameters that are too large for mpmath's own series."""
    way = 1 if end > x else -1
    points = [x + way * width * step for step in (0, 0.5, 2, 8, 40) if width * step < abs(end - x)]
    here = log_density(x)
    return abs(mpmath.quad(lambda t: mpmath.exp(log_density(t) - here), points)) * mpmath.exp(here)


def gamma_tails(a, x):
    a, x = mpmath.mpf(a), mpmath.mpf(x)
    if a < 1e4:
        return [mpmath.gammainc(a, *span, regularized=True) for span in ((0, x), (x, mpmath.inf))]
    norm = mpmath.loggamma(a)
    small = tail(lambda t: (a - 1) * mpmath.log(t) - t - norm, x, 0 if x < a else mpmath.inf, a**0.5)
    return [small, 1 - small] if x < a else [1 - small, small]


def beta(a, b, x):
    a, b, x = map(mpmath.mpf, (a, b, x))
    if min(a, b) < 1e3:
        is_below = x < a / (a + b)
        p, q, z = (a, b, x) if is_below else (b, a, 1 - x)
        total, term, k = 0, mpmath.mpf(1), 0
        if z > 0.99:
            return mpmath.betainc(a, b, 0, x, regularized=True)
        while term > total * 1e-40:
            total, term, k = total + term, term * (p + q + k) / (p + 1 + k) * z, k + 1
        small = total * z**p * (1 - z) ** q / p / mpmath.beta(p, q)
        return small if is_below else 1 - small
    norm, mean = mpmath.log(mpmath.beta(a, b)), a / (a + b)
    width = (mean * (1 - mean) / (a + b)) ** 0.5
    small = tail(
        lambda t: (a - 1) * mpmath.log(t) + (b - 1) * mpmath.log1p(-t) - norm, x, int(x > mean), width
    )
    return small if x < mean else 1 - small


def exact_values(count):
    """For each op, rows of its inputs and then its value."""
    rows = {op: [] for op in ["lgamma", "digamma", "polygamma", "zeta", "igamma", "igammac", "betainc"]}
    for turn in range(count):
        x = spread(-8, 12) if turn % 2 else round(RANDOM.uniform(-20, 20), 5)
        rows["lgamma"].append([x, mpmath.loggamma(x).real])
        rows["digamma"].append([x, mpmath.digamma(x)])
        n, x = int(spread(0, 2)), spread(-1, 3)
        rows["polygamma"].append([n, x, mpmath.polygamma(n, x)])
        s, q = 1 + spread(-6, 1.7), spread(-3, 4)
        with mpmath.workdps(300):
            rows["zeta"].append([s, q, mpmath.zeta(s, q)])
        for a in [spread(-10, 1), spread(0, 4), spread(3, 12)]:
            near = a + RANDOM.uniform(-8, 8) * a**0.5
            x = near if near > 0 and a > 1 else spread(-6, 2)
            for op, value in zip(["igamma", "igammac"], gamma_tails(a, x), strict=True):
                rows[op].append([a, x, value])
        for a, b in [
            (spread(-2, 3), spread(-2, 3)),
            (spread(-1, 2), spread(3, 9)),
            (spread(3, 10), spread(3, 10)),
        ]:
            a, b = (a, b) if turn % 2 else (b, a)
            mean = a / (a + b)
            x = mean + RANDOM.uniform(-6, 6) * (mean * (1 - mean) / (a + b + 1)) ** 0.5
            x = (
                x
                if 0 < x < 1
                else RANDOM.uniform(0.5, 1) * mean
                if x <= 0
                else 1 - RANDOM.uniform(0.5, 1) * (1 - mean)
            )
            rows["betainc"].append([a, b, x, beta(a, b, x)])
    return {
        op: [[float(value) for value in row] for row in table if 1e-300 < abs(row[-1]) < 1e300]
        for op, table in rows.items()
    }


if __name__ == "__main__":
    with Cases("special") as cases:
        edges(cases)
    text = json.dumps(exact_values(30), separators=(",", ":")).replace(']],"', ']],\n"')
    (Path(__file__).parent / "files" / "special.json").write_text(text + "\n")
