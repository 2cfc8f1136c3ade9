"""What NumPy, SciPy and PyTorch give for SameDiff's ops. Running this file writes tests/ops/samediff_values.json.

A row's parameters name its inputs. tests/ops/samediff_cases.cpp makes the same call in dodiff, under the same key.
"""

import colorsys
import inspect
import json
from collections.abc import Callable
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import scipy
import torch
import torchvision
from scipy.spatial import distance
from scipy.special import expit
from torch.nn import functional

FILE = Path(__file__).parents[1] / "ops/samediff_values.json"
Array = np.ndarray
Rows = dict[str, Callable[..., Any]]
generator = np.random.RandomState(0)


def spread(*shape: int, low: float = -1.5, high: float = 1.5) -> Array:
    """Different odd multiples of 1/128, which every floating-point type holds exactly and which avoid the kinks."""
    choices = np.arange(round(low * 128) | 1, round(high * 128), 2) / 128
    return generator.choice(choices, shape, replace=False)


def small(*shape: int) -> Array:
    return spread(*shape, low=-1, high=1)


def positive(*shape: int) -> Array:
    return spread(*shape, low=0.125, high=0.875)


DISTRIBUTIONS = {
    "uniform": scipy.stats.uniform(-1, 4),
    "normal": scipy.stats.norm(1, 2),
    "truncated": scipy.stats.truncnorm(-2, 2, 1, 2),
    "lognormal": scipy.stats.lognorm(0.5, scale=np.e),
    "exponential": scipy.stats.expon(scale=1 / 4),
    "bernoulli": scipy.stats.bernoulli(0.25),
    "binomial": scipy.stats.binom(10, 0.25),
    "binomial_long": scipy.stats.binom(1_000_000, 0.75),
}

# fmt: off
INPUTS: dict[str, Any] = {
    "x": spread(2, 3), "y": spread(2, 3), "z": spread(2, 3) + 1 / 128,
    "u": small(2, 3), "p": positive(2, 3), "q": positive(2, 3),
    "row": spread(3), "pair": spread(2), "six": spread(6), "tall": spread(3, 2), "cube": spread(2, 3, 4),
    "slices": spread(5, 2), "updates": spread(3, 3, low=0.5, high=2), "one": 0.5,
    "wide": [[-7.5, -1.25, -0.375], [0.625, 2.5, 6.5]], "tied": [[1.0, 0.0, 1.0], [-2.0, 3.0, 0.0]],
    "other": [[1.0, 2.0, 0.0], [-2.0, 1.0, 0.5]], "special": [np.nan, np.inf, -np.inf, 1.0],
    "mask": [[True, False, True], [False, False, True]], "flags": [[True, True, False], [False, True, True]],
    "ids": [2, 0, 3, 0, 2], "dense_ids": [2, 0, 1, 0, 2], "sorted_ids": [0, 0, 1, 3, 3], "guesses": [2, 1, 3, 0, 0],
    "picks": [1, 0, 1], "points": [[1, 2], [0, 0]], "order": [2, 0, 3, 1], "counts": [2, 0, 3], "sizes": [2, 3],
    "three": 3, "lengths": [3, 2], "classes": [2, 0], "places": [3, 0], "more_places": [1, 2, 4], "draws": [20_000],
    "bits": np.int32([112, -7, 1 << 30, -(1 << 31)]), "other_bits": np.int32([5, -1, 3, 9]),
    "shifts": np.int32([2, 1, 3, 31]), "ramp": np.arange(20).reshape(4, 5),
    "square": small(3, 3) / 2 + np.float64([[0, 1, 0], [1.5, 0, 0], [0, 0, -1]]),
    "definite": [[2.0, 0.5, -0.25], [0.5, 1.5, 0.375], [-0.25, 0.375, 1.0]],
    "turning": [[0.5, -1.0, 0.25], [1.5, 0.25, 0.0], [0.125, 0.5, -1.0]],
    "hot": [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]], "weights": [[0.5], [1.5]], "row_weights": [0.5, 1.5],
    "events": [[0.5, 2.0, 3.0], [1.5, 0.25, 4.0]], "variances": positive(3), "scale": spread(3), "bias": spread(3),
    "queries": small(2, 2, 3), "keys": small(2, 4, 3), "values": small(2, 4, 3), "project_q": small(2, 2, 3),
    "project_k": small(2, 2, 3), "project_v": small(2, 2, 3), "project_out": small(4, 3),
    "line": spread(1, 2, 5), "line_kernel": small(2, 2, 2), "image": spread(1, 2, 4, 4), "kernel": small(2, 2, 2, 2),
    "volume": spread(1, 2, 2, 3, 2), "volume_kernel": small(2, 2, 1, 2, 2), "depth_kernel": small(4, 1, 2, 2),
    "point_kernel": small(2, 4, 1, 1), "deep": spread(1, 8, 1, 2), "blocks": spread(8, 1, 2, 2),
    "patches": spread(1, 1, 2, 2, 2, 2), "picture": positive(1, 3, 4, 3), "colours": positive(4, 3),
    "steps": small(3, 2, 3), "hidden": small(2, 2), "cell": small(2, 2), "gru_input": small(3, 6),
    "gru_hidden": small(2, 6), "lstm_input": small(3, 8), "lstm_hidden": small(2, 8), "lstm_bias": small(8),
    "block": small(5, 8), "gru_gates": small(5, 4), "gru_candidate": small(5, 2), "four": small(4),
    "sru_weights": small(3, 9), "transcript": [[1, 1, 2], [2, 1, -1]], "scores": spread(2, 5, 3), "durations": [5, 4],
    "boxes": [[0.125, 0.25, 0.75, 0.875], [0.125, 0.1875, 0.75, 0.8125], [0.8125, 0.0625, 0.9375, 0.3125]],
    "box_images": [0, 0, 0],
    **{f"{name}_quantiles": np.unique(d.ppf([0.01, 0.1, 0.5, 0.9, 0.99])) for name, d in DISTRIBUTIONS.items()},
    "dropout_quantiles": [0.0, 1.25, 1.5],
}
# fmt: on
INPUTS = {name: np.asarray(value) for name, value in INPUTS.items()}


def in_torch(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, on and to NumPy's arrays."""

    def call(*arguments: Any, **options: Any) -> Any:
        result = function(*(torch.tensor(a.copy()) if isinstance(a, Array) else a for a in arguments), **options)
        return tuple(r.detach().numpy() for r in result) if isinstance(result, tuple) else result.detach().numpy()

    return call


class InTorch:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        return in_torch(getattr(functional, name, None) or getattr(torch, name))


F = InTorch()


def slope(function: Callable[..., Any], x: Array, incoming: Array | None = None) -> Array:
    weights = np.ones_like(x) if incoming is None else incoming
    return in_torch(lambda x, g: torch.autograd.functional.vjp(function, x, g)[1])(x, weights)


def at(ufunc: np.ufunc, x: Array, indices: Any, updates: Array) -> Array:
    result = x.copy()
    ufunc.at(result, indices, updates)
    return result


def with_part(x: Array, index: Any, values: Any) -> Array:
    result = x.copy()
    result[index] = values
    return result


def groups(reduce: Callable[..., Array], x: Array, ids: Array, empty: float = 0) -> Array:
    return np.array([reduce(x[ids == i], 0) if i in ids else np.full(2, empty) for i in range(ids.max() + 1)], float)


def by_row(function: Callable[..., Any], *matrices: Array) -> Array:
    return np.array([function(*rows) for rows in zip(*matrices, strict=True)])


def rotate(bits: Array, shifts: Array) -> Array:
    digits = [np.binary_repr(x, 32) for x in bits]
    return np.uint32([int(d[n:] + d[:n], 2) for d, n in zip(digits, shifts, strict=True)]).view(np.int32)


def rational_tanh(wide: Array) -> Array:
    y = 2 * wide / 3
    return 1.7159 * np.sign(y) * (1 - 1 / (1 + abs(y) + y**2 + 1.41645 * y**4))


# fmt: off
BASE: Rows = {
    "all": lambda mask: mask.all(0), "any": lambda mask: mask.any(0),
    "argmax": lambda x: x.argmax(1), "argmin": lambda x: x.argmin(1),
    "assign": lambda x, row: np.broadcast_to(row, x.shape),
    "batchMmul": lambda x, y, tall, square: (x @ tall, y @ square),
    "castTo": lambda wide: wide.astype(np.int32),
    "clipByNorm": lambda x: F.renorm(x, 2, 0, 1), "clipByValue": lambda x: x.clip(-0.5, 0.75),
    "concat": lambda x, y: np.concatenate([x, y], 1),
    "cumprod": lambda x: x.cumprod(1), "cumsum": lambda x: x.cumsum(1),
    "dot": lambda x, y: np.vecdot(x, y),
    "dynamicPartition": lambda slices, dense_ids: tuple(slices[dense_ids == i] for i in range(3)),
    "dynamicStitch": lambda places, more_places, pair, row: np.r_[pair, row][np.argsort(np.r_[places, more_places])],
    "eq": lambda tied, other: tied == other, "neq": lambda tied, other: tied != other,
    "gt": lambda tied, other: tied > other, "gte": lambda tied, other: tied >= other,
    "lt": lambda tied, other: tied < other, "lte": lambda tied, other: tied <= other,
    "expandDims": lambda x: x[:, None], "fill": lambda sizes: np.full(sizes, 2.5),
    "flatten": lambda x, row: np.r_[x.ravel(), row],
    "gather": lambda x, picks: x.take(picks, 1), "gatherNd": lambda x, points: x[tuple(points.T)],
    "get": lambda cube: cube[-1, :, 3:0:-2], "put": lambda cube, pair: with_part(cube, np.s_[1, :, ::2], pair),
    "identity": lambda x: x, "invertPermutation": lambda order: np.argsort(order),
    "linspace": lambda one: np.linspace(one, 2, 4),
    "matchCondition": lambda x: x > 0, "matchConditionCount": lambda x: (x > 0).sum(1),
    "max": lambda x: x.max(1), "min": lambda x: x.min(1), "mean": lambda x: x.mean(1),
    "sum": lambda x: x.sum(1), "prod": lambda x: x.prod(1), "mmul": lambda x, tall: x @ tall,
    "norm1": lambda x: np.linalg.norm(x, 1, 1), "norm2": lambda x: np.linalg.norm(x, 2, 1),
    "normmax": lambda x: np.linalg.norm(x, np.inf, 1), "squaredNorm": lambda x: np.linalg.norm(x, 2, 1) ** 2,
    "oneHot": lambda classes: np.eye(3)[classes],
    "onesLike": lambda x: np.ones_like(x), "zerosLike": lambda x: np.zeros_like(x),
    "permute": lambda cube: cube.transpose(2, 0, 1), "range": lambda three: np.arange(three, 10, 2),
    "rank": lambda cube: cube.ndim,
    "repeat": lambda x: x.repeat(2, -1), "repeat, each its own": lambda x, counts: x.repeat(counts, 1),
    "replaceWhere": lambda x, y: np.where(x > 0, y, x),
    "reshape": lambda x: x.reshape(3, -1), "reverse": lambda x: np.flip(x, 1),
    "reverseSequence": lambda x, lengths: by_row(lambda row, n: np.r_[row[:n][::-1], row[n:]], x, lengths),
    "scalarFloorMod": lambda x: x % 0.75, "scalarMax": lambda x: np.maximum(x, 0.25),
    "scalarMin": lambda x: np.minimum(x, 0.25), "scalarSet": lambda x: np.full_like(x, 0.25),
    "scatterAdd": lambda x, picks, updates: at(np.add, x, picks, updates),
    "scatterSub": lambda x, picks, updates: at(np.subtract, x, picks, updates),
    "scatterMul": lambda x, picks, updates: at(np.multiply, x, picks, updates),
    "scatterDiv": lambda x, picks, updates: at(np.divide, x, picks, updates),
    "scatterMax": lambda wide, picks, updates: at(np.maximum, wide, picks, updates),
    "scatterMin": lambda wide, picks, updates: at(np.minimum, wide, picks, updates),
    "scatterUpdate": lambda x, picks, updates: with_part(x, picks, updates),
    "segmentSum": lambda slices, sorted_ids: groups(np.sum, slices, sorted_ids),
    "segmentProd": lambda slices, sorted_ids: groups(np.prod, slices, sorted_ids, 1),
    "segmentMax": lambda slices, sorted_ids: groups(np.max, slices, sorted_ids),
    "segmentMin": lambda slices, sorted_ids: groups(np.min, slices, sorted_ids),
    "segmentMean": lambda slices, sorted_ids: groups(np.mean, slices, sorted_ids),
    "unsortedSegmentSum": lambda slices, ids: groups(np.sum, slices, ids),
    "unsortedSegmentProd": lambda slices, ids: groups(np.prod, slices, ids, 1),
    "unsortedSegmentMax": lambda slices, dense_ids: groups(np.max, slices, dense_ids),
    "unsortedSegmentMin": lambda slices, dense_ids: groups(np.min, slices, dense_ids),
    "unsortedSegmentMean": lambda slices, ids: groups(np.mean, slices, ids),
    "unsortedSegmentSqrtN": lambda slices, ids: groups(lambda g, axis: g.sum(axis) / len(g) ** 0.5, slices, ids),
    "sequenceMask": lambda counts: np.arange(counts.max()) < counts[:, None],
    "shape": lambda cube: np.array(cube.shape), "size": lambda cube: cube.size, "sizeAt": lambda cube: cube.shape[-1],
    "slice": lambda cube: cube[1:2, 1:, 0:3],
    "sparseToDense": lambda points, pair: scipy.sparse.coo_array((pair, points.T), (2, 3)).toarray(),
    "split": lambda cube: tuple(np.split(cube, 2, 2)), "splitV": lambda cube: tuple(np.split(cube, [1], 2)),
    "squeeze": lambda line: line.squeeze(0), "stack": lambda x, y: np.stack([x, y], 1),
    "standardDeviation": lambda x: x.std(1, ddof=1), "variance": lambda x: x.var(1),
    "stridedSlice": lambda cube: cube[0:2, 2:0:-1, 1:4:2],
    "tensorMmul": lambda cube, tall: np.tensordot(cube, tall, ([0, 1], [1, 0])),
    "tile": lambda x: np.tile(x, (2, 1)), "transpose": lambda cube: cube.T, "unstack": lambda x: np.unstack(x, axis=1),
    "where": lambda mask, x, y: np.where(mask, x, y), "whereNumpy": lambda x, y, mask: np.where(mask, x, y),
}

MATH: Rows = {
    "abs": lambda x: abs(x), "acos": lambda u: np.acos(u), "acosh": lambda events: np.acosh(events + 1),
    "asin": lambda u: np.asin(u), "asinh": lambda x: np.asinh(x), "atan": lambda x: np.atan(x),
    "atan2": lambda x, y: np.atan2(x, y), "atanh": lambda p: np.atanh(p), "ceil": lambda x: np.ceil(x),
    "cos": lambda x: np.cos(x), "cosh": lambda x: np.cosh(x), "cube": lambda x: x**3,
    "erf": lambda x: scipy.special.erf(x), "erfc": lambda x: scipy.special.erfc(x), "exp": lambda x: np.exp(x),
    "expm1": lambda x: np.expm1(x), "floor": lambda x: np.floor(x), "log": lambda p: np.log(p),
    "log1p": lambda p: np.log1p(p), "neg": lambda x: -x, "reciprocal": lambda p: 1 / p, "round": lambda x: x.round(),
    "rsqrt": lambda p: p**-0.5, "sign": lambda x: np.sign(x), "sin": lambda x: np.sin(x), "sinh": lambda x: np.sinh(x),
    "sqrt": lambda p: np.sqrt(p), "square": lambda x: x**2, "tan": lambda u: np.tan(u), "tanh": lambda x: np.tanh(x),
    "rationalTanh": rational_tanh, "rectifiedTanh": lambda x: np.maximum(np.tanh(x), 0),
    "step": lambda x: np.heaviside(x - 0.25, 0),
    "add": lambda x, row: x + row, "sub": lambda x, row: x - row, "mul": lambda x, row: x * row,
    "div": lambda x, p: x / p, "rsub": lambda x, row: row - x, "rdiv": lambda p, x: x / p, "pow": lambda p, x: p**x,
    "floorDiv": lambda wide, x: wide // x, "floorDiv, of integers": lambda bits, other_bits: bits // -other_bits,
    "floorMod": lambda wide, x: wide % x, "mod": lambda wide, x: wide % x,
    "maximum": lambda x, y: np.maximum(x, y), "minimum": lambda x, y: np.minimum(x, y),
    "squaredDifference": lambda x, y: (x - y) ** 2,
    "logicalAnd": lambda mask, flags: mask & flags, "logicalOr": lambda mask, flags: mask | flags,
    "logicalXor": lambda mask, flags: mask ^ flags,
    "isFinite": lambda special: np.isfinite(special), "isInfinite": lambda special: np.isinf(special),
    "isNaN": lambda special: np.isnan(special),
    "bitShift": lambda bits, shifts: bits << shifts, "bitShiftRight": lambda bits, shifts: bits >> shifts,
    "bitShiftRotl": rotate, "bitShiftRotr": lambda bits, shifts: rotate(bits, -shifts),
    "asum": lambda x: abs(x).sum(1), "normMax": lambda x: abs(x).max(1), "reduceAMax": lambda x: abs(x).max(1),
    "reduceAmean": lambda x: abs(x).mean(1), "reduceAmin": lambda x: abs(x).min(1),
    "reduceMax": lambda x: x.max(1), "reduceMin": lambda x: x.min(1),
    "logSumExp": lambda x: scipy.special.logsumexp(x, 1),
    "clipByAvgNorm": lambda wide: wide * np.minimum(1, 2.4375 * 3 / np.linalg.norm(wide, 2, 1, True)),
    "confusionMatrix": lambda ids, guesses: at(np.add, np.zeros((4, 4), int), (ids, guesses), 1),
    "cosineDistance": lambda x, y: by_row(distance.cosine, x, y),
    "cosineSimilarity": lambda x, y: F.cosine_similarity(x, y),
    "euclideanDistance": lambda x, y: by_row(distance.euclidean, x, y),
    "manhattanDistance": lambda x, y: by_row(distance.cityblock, x, y),
    "hammingDistance": lambda tied, other: by_row(distance.hamming, tied, other),
    "jaccardDistance": lambda p, q: 1 - np.minimum(p, q).sum(1) / np.maximum(p, q).sum(1),
    "jaccardDistance, of sets": lambda mask, flags: by_row(distance.jaccard, mask, flags),
    "countNonZero": lambda tied: np.count_nonzero(tied, 0), "countZero": lambda tied: (tied == 0).sum(0),
    "zeroFraction": lambda tied: (tied == 0).mean(),
    "entropy": lambda p: scipy.special.entr(p).sum(1), "logEntropy": lambda p: np.log(scipy.special.entr(p).sum(1)),
    "shannonEntropy": lambda p: -(p * np.log2(p)).sum(1),
    "cross": lambda x, y: np.cross(x, y), "diag": lambda row: np.diag(row), "diagPart": lambda square: np.diag(square),
    "setDiag": lambda square, row: with_part(square, np.diag_indices(3), row), "trace": lambda square: np.trace(square),
    "matrixDeterminant": lambda square: np.linalg.det(square), "matrixInverse": lambda square: np.linalg.inv(square),
    "embeddingLookup": lambda slices, points: F.embedding(points, slices), "eye": lambda three: np.eye(three, 2),
    "firstIndex": lambda tied: np.flatnonzero(tied > 0)[0], "lastIndex": lambda tied: np.flatnonzero(tied > 0)[-1],
    "iamax": lambda x: abs(x).argmax(1), "iamin": lambda x: abs(x).argmin(),
    "isMax": lambda tied: np.eye(3, dtype=bool)[tied.argmax(1)],
    "isNonDecreasing": lambda sorted_ids: (np.diff(sorted_ids) >= 0).all(),
    "isStrictlyIncreasing": lambda sorted_ids: (np.diff(sorted_ids) > 0).all(),
    "listDiff": lambda ids, picks: (ids[~np.isin(ids, picks)], np.flatnonzero(~np.isin(ids, picks))),
    "mergeAdd": lambda x, y, z: np.sum([x, y, z], 0), "mergeAvg": lambda x, y, z: np.mean([x, y, z], 0),
    "mergeMax": lambda x, y, z: np.max([x, y, z], 0), "mergeMaxIndex": lambda x, y, z: np.argmax([x, y, z], 0),
    "meshgrid": lambda row, pair: np.meshgrid(row, pair),
    "meshgrid, as a matrix": lambda row, pair, four: np.meshgrid(row, pair, four, indexing="ij"),
    "moments": lambda x: (x.mean(1), x.var(1)), "normalizeMoments": lambda x: (x.mean(1) + 2, x.var(1)),
    "standardize": lambda x: scipy.stats.zscore(x, 1),
}

BITWISE: Rows = {
    "bitAnd": lambda bits, other_bits: bits & other_bits, "bitOr": lambda bits, other_bits: bits | other_bits,
    "bitXor": lambda bits, other_bits: bits ^ other_bits,
    "leftShift": MATH["bitShift"], "bitShift": MATH["bitShift"],
    "rightShift": MATH["bitShiftRight"], "bitShiftRight": MATH["bitShiftRight"],
    "leftShiftCyclic": rotate, "bitRotl": rotate,
    "rightShiftCyclic": MATH["bitShiftRotr"], "bitRotr": MATH["bitShiftRotr"],
    "bitsHammingDistance": lambda bits, other_bits: int(np.bitwise_count((bits ^ other_bits).view(np.uint32)).sum()),
}
# fmt: on


def multi_head(
    queries: Array, keys: Array, values: Array, project_q: Array, project_k: Array, project_v: Array, project_out: Array
) -> Array:
    projections = zip(project_q, project_k, project_v, strict=True)
    heads = [F.scaled_dot_product_attention(queries @ q.T, keys @ k.T, values @ v.T) for q, k, v in projections]
    return np.concatenate(heads, -1) @ project_out


def distribution(name: str) -> Callable[..., Any]:
    """A random op's row takes quantiles and their probabilities, and gives whether the draws bear each out."""
    quantiles = INPUTS[f"{name}_quantiles"]
    INPUTS[f"{name}_levels"] = DISTRIBUTIONS[name].cdf(quantiles)

    def row(*_: Array) -> Array:
        return np.ones(len(quantiles), bool)

    names = ["draws", f"{name}_quantiles", f"{name}_levels"]
    row.__signature__ = inspect.Signature([inspect.Parameter(n, inspect.Parameter.POSITIONAL_ONLY) for n in names])
    return row


DISTRIBUTIONS["dropout"] = scipy.stats.rv_discrete(values=([0, 4 / 3], [0.25, 0.75]))

# fmt: off
NN: Rows = {
    "batchNorm": lambda x, scale, bias, row, variances: F.batch_norm(x, row, variances, scale, bias),
    "biasAdd": lambda cube, bias: cube + bias[:, None], "cReLU": lambda x: F.relu(np.hstack([x, -x])),
    "dotProductAttention": lambda queries, keys, values: F.scaled_dot_product_attention(queries, keys, values),
    "multiHeadDotProductAttention": multi_head, "dropout": distribution("dropout"),
    "elu": lambda x: F.elu(x), "gelu": lambda x: F.gelu(x), "preciseGelu": lambda x: F.gelu(x, approximate="tanh"),
    "hardSigmoid": lambda x: F.hardsigmoid(3 * x * 1.2), "hardTanh": lambda wide: F.hardtanh(wide),
    "layerNorm": lambda x, scale, bias: F.layer_norm(x, [3], scale, bias), "leakyRelu": lambda x: F.leaky_relu(x, 0.25),
    "linear": lambda x, tall, pair: F.linear(x, tall.T, pair), "logSigmoid": lambda x: F.logsigmoid(x),
    "logSoftmax": lambda x: F.log_softmax(x, -1), "pad": lambda x: np.pad(x, [(1, 0), (2, 1)], "reflect"),
    "prelu": lambda x, row: F.prelu(x, row), "relu": lambda x: F.relu(x), "relu6": lambda wide: F.relu6(wide),
    "reluLayer": lambda x, tall, pair: F.relu(F.linear(x, tall.T, pair)), "selu": lambda x: F.selu(x),
    "sigmoid": lambda x: expit(x), "softmax": lambda x: F.softmax(x, 0), "softplus": lambda x: F.softplus(x),
    "softsign": lambda x: F.softsign(x), "swish": lambda x: F.silu(x), "tanh": MATH["tanh"],
    "topK": lambda x: F.topk(x, 2),
    "hardTanhDerivative": lambda wide: slope(functional.hardtanh, wide),
    "leakyReluDerivative": lambda x: slope(lambda x: functional.leaky_relu(x, 0.25), x),
    "sigmoidDerivative": lambda x, y: slope(torch.sigmoid, x, y),
    "softmaxDerivative": lambda x, y: slope(lambda x: x.softmax(-1), x, y),
    "softsignDerivative": lambda x: slope(functional.softsign, x),
}

RANDOM: Rows = {
    "uniform": distribution("uniform"), "normal": distribution("normal"), "normalTruncated": distribution("truncated"),
    "logNormal": distribution("lognormal"), "exponential": distribution("exponential"),
    "bernoulli": distribution("bernoulli"), "binomial": distribution("binomial"),
    "binomial, of many trials": distribution("binomial_long"),
}
# fmt: on


def channels_last(function: Callable[[Array], Array], picture: Array) -> Array:
    return np.moveaxis(function(np.moveaxis(picture, 3, 1)), 1, 3)


def patches_of(picture: Array) -> Array:
    windows = np.lib.stride_tricks.sliding_window_view(picture, (2, 2), (1, 2))
    return np.moveaxis(windows, 3, 5).reshape(1, 2, 3, -1)


def space_to_batch(image: Array) -> Array:
    padded = np.pad(image, [(0, 0), (0, 0), (0, 0), (1, 1)])
    return np.concatenate([padded[..., i::2, j::3] for i, j in np.ndindex(2, 3)])


def batch_to_space(blocks: Array) -> Array:
    image = np.zeros((2, 1, 4, 4))
    for part, (i, j) in zip(np.split(blocks, 4), np.ndindex(2, 2), strict=True):
        image[..., i::2, j::2] = part
    return image[..., 1:, :-1]


def dilation(image: Array, keys: Array) -> Array:
    pairs = zip(image[0], keys[:, :3, :] / 256, strict=True)
    dilate = scipy.ndimage.grey_dilation
    return np.array([[dilate(plane, structure=w[::-1, ::-1], mode="constant", cval=-np.inf) for plane, w in pairs]])


def max_pool_with_argmax(image: Array) -> tuple[Array, Array]:
    maxima, places = F.max_pool2d(image, 2, return_indices=True)
    return maxima, places + 16 * np.arange(2)[:, None, None]


# fmt: off
CNN: Rows = {
    "avgPooling2d": lambda image: F.avg_pool2d(image, 2), "avgPooling3d": lambda volume: F.avg_pool3d(volume, 2, 1),
    "maxPooling2d": lambda image: F.max_pool2d(image, 2), "maxPooling3d": lambda volume: F.max_pool3d(volume, 2, 1),
    "maxPoolWithArgmax": max_pool_with_argmax, "batchToSpace": batch_to_space, "spaceToBatch": space_to_batch,
    "col2Im": lambda patches: F.fold(patches.reshape(1, 4, 4), 3, 2),
    "im2Col": lambda image: F.unfold(image, 2, stride=2).reshape(1, 2, 2, 2, 2, 2),
    "conv1d": lambda line, line_kernel, pair: F.conv1d(line, line_kernel, pair, dilation=2),
    "conv2d": lambda image, kernel, pair: F.conv2d(image, kernel, pair, 2, 1),
    "conv3d": lambda volume, volume_kernel, pair: F.conv3d(volume, volume_kernel, pair),
    "deconv2d": lambda image, kernel, pair: F.conv_transpose2d(image, kernel, pair, 2, 2),
    "deconv3d": lambda volume, volume_kernel, pair: F.conv_transpose3d(volume, volume_kernel, pair),
    "depthWiseConv2d": lambda image, depth_kernel, four: F.conv2d(image, depth_kernel, four, 2, groups=2),
    "separableConv2d": lambda image, depth_kernel, point_kernel, pair:
        F.conv2d(F.conv2d(image, depth_kernel, None, 2, groups=2), point_kernel, pair),
    "depthToSpace": lambda deep: F.pixel_shuffle(deep, 2), "spaceToDepth": lambda image: F.pixel_unshuffle(image, 2),
    "dilation2D": dilation, "extractImagePatches": patches_of,
    "localResponseNormalization": lambda deep: F.local_response_norm(deep, 3, 0.5),
    "upsampling2d": lambda deep: F.interpolate(deep, None, 2),
    "upsampling3d": lambda volume: F.interpolate(volume, None, 2),
}
# fmt: on


def recurrent(layer: torch.nn.Module, arguments: list[Array], *parameters: Array) -> tuple[Array, ...]:
    """Runs one of PyTorch's layers, with parameters in its own order of gates. Its last bias is 0."""
    torch.nn.utils.vector_to_parameters(
        torch.tensor(np.concatenate([p.T.ravel() for p in (*parameters, 0 * parameters[-1])])), layer.parameters()
    )
    x, *states = map(torch.tensor, arguments)
    sequence, last = layer(x, tuple(s[None] for s in states) if len(states) > 1 else states[0][None])
    return tuple(r.detach().numpy() for r in (sequence, *(s[0] for s in (last if len(states) > 1 else [last]))))


def gates(weights: Array, order: list[int]) -> Array:
    parts = np.split(weights, len(order), -1)
    return np.concatenate([parts[i] for i in order], -1)


def gru(steps: Array, gru_input: Array, gru_hidden: Array, six: Array, hidden: Array) -> tuple[Array, ...]:
    parameters = (gates(p, [1, 0, 2]) for p in (gru_input, gru_hidden, six))
    return recurrent(torch.nn.GRU(3, 2), [steps, hidden], *parameters)


def lstm(steps: Array, lstm_input: Array, lstm_hidden: Array, lstm_bias: Array, hidden: Array, cell: Array) -> Any:
    return recurrent(torch.nn.LSTM(3, 2), [steps, hidden, cell], lstm_input, lstm_hidden, lstm_bias)


def lstm_block(steps: Array, block: Array, lstm_bias: Array, hidden: Array, cell: Array) -> Any:
    return lstm(steps, *(gates(p, [0, 2, 1, 3]) for p in (block[:3], block[3:], lstm_bias)), hidden, cell)


def lstm_cell(x: Array, cell: Array, hidden: Array, block: Array, lstm_bias: Array, six: Array) -> tuple[Array, Array]:
    i, candidate, f, o = np.split(np.hstack([x, hidden]) @ block + lstm_bias, 4, 1)
    peep_i, peep_f, peep_o = np.split(six, 3)
    c = (expit(f + 1 + peep_f * cell) * cell + expit(i + peep_i * cell) * np.tanh(candidate)).clip(-0.5, 0.5)
    return expit(o + peep_o * c) * np.tanh(c), c


def gru_cell(x: Array, hidden: Array, gru_gates: Array, gru_candidate: Array, four: Array, pair: Array) -> Array:
    reset, update = np.split(expit(np.hstack([x, hidden]) @ gru_gates + four), 2, 1)
    return update * hidden + (1 - update) * np.tanh(np.hstack([x, reset * hidden]) @ gru_candidate + pair)


def sru_cell(x: Array, u: Array, sru_weights: Array, six: Array) -> tuple[Array, Array]:
    candidate, forget, reset = np.split(x @ sru_weights + np.r_[0, 0, 0, six], 3, 1)
    c = expit(forget) * u + expit(-forget) * candidate
    return expit(reset) * np.tanh(c) + expit(-reset) * x, c


def sru(steps: Array, u: Array, sru_weights: Array, six: Array) -> tuple[Array, Array, Array]:
    sequence = []
    for x in steps:
        hidden, u = sru_cell(x, u, sru_weights, six)
        sequence.append(hidden)
    return np.array(sequence), hidden, u


# fmt: off
RNN: Rows = {
    "gru": gru, "gruCell": gru_cell, "lstmCell": lstm_cell, "lstmLayer": lstm, "lstmblock": lstm_block, "sru": sru,
    "sruCell": sru_cell,
}

LOSS: Rows = {
    "absoluteDifference": lambda x, y, weights: (F.l1_loss(y, x, reduction="none") * weights).mean(),
    "meanSquaredError": lambda x, y, weights: np.average((x - y) ** 2, weights=weights.repeat(3, 1)),
    "huberLoss": lambda x, y, weights: (F.huber_loss(y, x, "none", 0.75) * weights).sum(),
    "hingeLoss": lambda hot, x, weights: F.margin_ranking_loss(x, 0 * x, 2 * hot - 1, 1, reduction="none") * weights,
    "logLoss": lambda p, q, weights: F.binary_cross_entropy(q, p, weights),
    "logPoisson": lambda events, x: F.poisson_nll_loss(x, events),
    "logPoissonFull": lambda events, x: F.poisson_nll_loss(x, events, full=True),
    "cosineDistance": lambda x, y, weights: ((1 - np.vecdot(x, y)) * weights[:, 0]).mean(),
    "meanPairwiseSquaredError": lambda x, y, row_weights:
        (by_row(lambda e: np.mean([(a - b) ** 2 for a, b in combinations(e, 2)]), y - x) * row_weights).mean(),
    "sigmoidCrossEntropy": lambda hot, x, weights: F.binary_cross_entropy_with_logits(x, 0.75 * hot + 0.125, weights),
    "softmaxCrossEntropy": lambda hot, x, row_weights:
        (F.cross_entropy(x, hot, reduction="none", label_smoothing=0.25) * row_weights).mean(),
    "sparseSoftmaxCrossEntropy": lambda x, classes: F.cross_entropy(x, classes),
    "l2Loss": lambda x: np.linalg.norm(x) ** 2 / 2,
    "ctcLoss": lambda transcript, scores, lengths, durations:
        F.ctc_loss(F.log_softmax(scores, -1).swapaxes(0, 1), transcript, durations, lengths, reduction="none"),
}
# fmt: on


def unit_of_largest(vectors: Array) -> Array:
    """The factor by which each column's largest element differs from a positive number."""
    return np.sign(vectors[abs(vectors).argmax(0), range(vectors.shape[1])])


def qr(tall: Array) -> tuple[Array, Array]:
    q, r = np.linalg.qr(tall)
    return q * np.sign(np.diag(r)), r * np.sign(np.diag(r))[:, None]


def svd(tall: Array) -> tuple[Array, Array, Array]:
    u, s, vt = np.linalg.svd(tall, False)
    return u * unit_of_largest(u), s, vt.T * unit_of_largest(u)


def eig(turning: Array) -> tuple[Array, ...]:
    values, vectors = np.linalg.eig(turning)
    order = np.argsort(-values)
    return tuple(
        np.stack([z.real, z.imag], -1) for z in (values[order], (vectors / unit_of_largest(vectors))[:, order])
    )


def lu(square: Array) -> tuple[Array, Array, Array]:
    rows, lower, upper = scipy.linalg.lu(square, p_indices=True)
    return lower, upper, np.argsort(rows)


# fmt: off
LINALG: Rows = {
    **{name: MATH[name] for name in ["cross", "diag", "diagPart", "matrixDeterminant", "matrixInverse"]},
    "matmul": BASE["mmul"], "mmul": BASE["mmul"], "eig": eig, "lu": lu, "qr": qr, "svd": svd,
    "cholesky": lambda definite: np.linalg.cholesky(definite), "logdet": lambda definite: F.logdet(definite),
    "lstsq": lambda tall, square: np.linalg.lstsq(tall, square)[0],
    "matrixBandPart": lambda square: np.triu(np.tril(square, 1)),
    "solve": lambda square, tall: np.linalg.solve(square, tall), "tri": lambda three: np.tri(three, 4, 1),
    "triangularSolve": lambda definite, tall: scipy.linalg.solve_triangular(definite, tall, lower=True),
    "triu": lambda square: np.triu(square, 1),
}
# fmt: on

# The weights of NTSC and of BT.601, which TensorFlow uses too.
YIQ = np.array([[0.299, 0.587, 0.114], [0.59590059, -0.27455667, -0.32134392], [0.21153661, -0.52273617, 0.31119955]])
YUV = np.array([[0.299, 0.587, 0.114], [-0.14714119, -0.28886916, 0.43601035], [0.61497538, -0.51496512, -0.10001026]])


def in_hsv(change: Callable[..., tuple[float, float, float]], colours: Array) -> Array:
    return by_row(lambda rgb: colorsys.hsv_to_rgb(*change(*colorsys.rgb_to_hsv(*rgb))), colours)


def resized(picture: Array, mode: str, **options: Any) -> Array:
    return channels_last(lambda x: F.interpolate(x, (4, 3), mode=mode, **options), picture)


def crop_and_resize(picture: Array, boxes: Array, box_images: Array) -> Array:
    def crop(box: Array, image: int) -> Array:
        grid = np.meshgrid(np.linspace(*box[::2], 2) * 2, np.linspace(*box[1::2], 2) * 3, range(3), indexing="ij")
        return scipy.ndimage.map_coordinates(picture[image], grid, order=1)

    return by_row(crop, boxes, box_images)


# fmt: off
IMAGE: Rows = {
    "adjustContrast": lambda picture: 1.5 * picture - 0.5 * picture.mean((1, 2)),
    "adjustHue": lambda colours: in_hsv(lambda h, s, v: ((h + 0.3) % 1, s, v), colours),
    "adjustSaturation": lambda colours: in_hsv(lambda h, s, v: (h, s / 2, v), colours),
    "rgbToHsv": lambda colours: by_row(lambda rgb: colorsys.rgb_to_hsv(*rgb), colours),
    "hsvToRgb": lambda colours: by_row(lambda hsv: colorsys.hsv_to_rgb(*hsv), colours),
    "rgbToYiq": lambda colours: colours @ YIQ.T, "yiqToRgb": lambda colours: np.linalg.solve(YIQ, colours.T).T,
    "rgbToYuv": lambda colours: colours @ YUV.T, "yuvToRgb": lambda colours: np.linalg.solve(YUV, colours.T).T,
    "cropAndResize": crop_and_resize, "extractImagePatches": patches_of, "pad": lambda x: np.pad(x, [(1, 0), (2, 1)]),
    "imageResize": lambda picture: resized(picture, "bilinear", antialias=True),
    "resizeBiLinear": lambda picture: resized(picture, "bilinear"),
    "resizeBiCubic": lambda picture: resized(picture, "bicubic", align_corners=True),
    "nonMaxSuppression": lambda boxes, row: in_torch(torchvision.ops.nms)(boxes, row, 0.5),
    "randomCrop": lambda ramp: ramp[:2, :3],
}

NAMESPACES = {
    "": BASE | MATH, "nn::": NN, "cnn::": CNN, "rnn::": RNN, "loss::": LOSS, "random::": RANDOM, "linalg::": LINALG,
    "image::": IMAGE, "bitwise::": BITWISE,
}
# fmt: on


def encoded(value: Any, real: str = "f32") -> list[Any]:
    """The element type, the shape and the elements as text, since JSON has no NaN."""
    array = np.asarray(value)
    dtype = {"b": "bool", "i": f"i{8 * array.itemsize}", "f": real}[array.dtype.kind]
    return [dtype, list(array.shape), " ".join(f"{x:.10g}" for x in array.astype(float).ravel())]


def values() -> dict[str, Any]:
    # The levels of a distribution stay f64, which the case table does not replace by other types.
    entries = {
        f"input {n}": encoded(v, "f64" if n.endswith(("quantiles", "levels")) else "f32") for n, v in INPUTS.items()
    }
    for prefix, rows in NAMESPACES.items():
        for name, row in rows.items():
            inputs = list(inspect.signature(row).parameters)
            results = row(*(INPUTS[n] for n in inputs))
            entries[prefix + name] = [
                inputs,
                [encoded(r) for r in (results if isinstance(results, tuple) else [results])],
            ]
    return entries


if __name__ == "__main__":
    FILE.write_text("{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in values().items()) + "\n}\n")
