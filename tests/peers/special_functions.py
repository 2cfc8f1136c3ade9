"""Records the special functions and their derivatives by the shape parameters, from mpmath with 60 digits."""

import itertools

import mpmath as mp
import numpy as np
from records import TESTS, write_records

mp.mp.dps = 60


def single(values):
    """The nearest f32 numbers, so that one table serves both types."""
    return [float(np.float32(value)) for value in values]


def tail(log_density, start, side, scale):
    """The integral of a density away from its mean, where mpmath's series would take too long."""
    peak = log_density(start)
    points = [0, *(scale * 2**k for k in range(-1, 9))]
    return mp.exp(peak) * mp.quad(
        lambda u: mp.exp(log_density(start + side * u) - peak), points, method="gauss-legendre"
    )


def gamma_tails(a, x):
    if a < 2000:
        return mp.gammainc(a, 0, x, regularized=True), mp.gammainc(a, x, mp.inf, regularized=True)
    norm = mp.loggamma(a)
    small = tail(lambda s: a * s - mp.exp(s) - norm, mp.log(x), -1 if x < a else 1, 1 / (abs(x - a) + mp.sqrt(a)))
    return (small, 1 - small) if x < a else (1 - small, small)


def beta_tails(a, b, x):
    if a * (1 - x) < b * x - 1 or (a > 10 * b and x > (a + 1) / (a + b + 2)):
        return beta_lower(b, a, 1 - x)[::-1]
    return beta_lower(a, b, x)


def beta_lower(a, b, x):
    norm = mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)
    if a < 2000:
        series = mp.hyper([a + b, 1], [a + 1], x, maxterms=10**6)
        lower = mp.exp(a * mp.log(x) + b * mp.log1p(-x) - norm) / a * series
    else:
        scale = 1 / (abs(a - (a + b) * x) + mp.sqrt(a * b / (a + b)))
        lower = tail(lambda s: a * s - (a + b) * mp.log1p(mp.exp(s)) - norm, mp.log(x / (1 - x)), -1, scale)
    return lower, 1 - lower


def with_slopes(tails, *arguments):
    """The arguments, both tails, and the lower one's derivative by each shape parameter."""
    exact = [mp.mpf(argument) for argument in arguments]
    lower, upper = tails(*exact)
    slopes = []
    for i, shape in enumerate(exact[:-1]):
        step = shape * mp.mpf(10) ** -25
        moved = tails(*exact[:i], shape + step, *exact[i + 1 :])
        slopes.append((moved[0] - lower if lower < upper else upper - moved[1]) / step)
    return [*arguments, lower, upper, *slopes]


def gamma_rows():
    for a in single([1e-12, 0.03, 0.9, 1, 4, 17.5, 450, 600, 1e7, 1e13]):
        near = [a + z * a**0.5 for z in [-20, -3, -0.1, 0.6, 5, 25]]
        for x in single([*(x for x in near if x > 0), *([1e-20, 0.4, 1.7, 60] if a < 100 else [])]):
            yield with_slopes(gamma_tails, a, x)


def beta_rows():
    for a, b in itertools.product(single([1e-9, 0.5, 3, 400, 1e7]), single([1e-5, 0.5, 12, 800, 1e9])):
        mean = a / (a + b)
        deviation = (max(a, 1) * max(b, 1) / (a + b + 1) ** 3) ** 0.5
        near = [mean + z * deviation for z in [-12, -0.3, 2]]
        for x in sorted(set(single([*near, *([1e-9, 0.6, 1 - 1e-6] if max(a, b) < 100 else [])]))):
            if 0 < x < 1:
                yield with_slopes(beta_tails, a, b, x)


def tables():
    positive = [
        1e-30,
        1e-4,
        0.3,
        0.5,
        0.99999,
        1.00001,
        1.4616,
        1.5,
        1.9999,
        2.001,
        2.5,
        4.9,
        5.1,
        9.6,
        10.2,
        777,
        1e30,
    ]
    both = single([*positive, -1e-30, -0.3, -0.7, -0.99999, -1.25, -4.0001, -11.8, -1000.1])
    yield "lgamma", [[x, mp.loggamma(x).real] for x in both]
    yield "digamma", [[x, mp.digamma(x)] for x in both]
    yield "trigamma", [[x, mp.polygamma(1, x)] for x in both]
    points = single([1e-3, 0.7, 9, 35, 1e4, -0.3, -2.5, -7.9])
    yield "polygamma", [[n, x, mp.polygamma(n, x)] for n in [1, 2, 5, 30] for x in points]
    yield "polygamma", [[200, x, mp.polygamma(200, x)] for x in [60.0, 75.0]]
    points = single([1e-30, -1e-7, 0.01, 0.49, -0.51, 0.9, 0.999, -0.99999, 1 - 2**-24])
    yield "erfinv", [[x, mp.erfinv(x)] for x in points]
    yield "igamma", gamma_rows()
    yield "betainc", ([*row[:4], *row[5:]] for row in beta_rows())  # There is no op for the upper tail.


if __name__ == "__main__":
    records = [{"function": name, "row": [float(number) for number in row]} for name, rows in tables() for row in rows]
    write_records(TESTS / "ops/special/data/mpmath.jsonl", records)
