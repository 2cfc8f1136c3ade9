"""Records each op of SameDiff's files, with its arguments in SameDiff's order and its results from NumPy or PyTorch."""

import numpy as np
import torch
from records import TESTS, described, write_records
from torch.nn import functional

RECORDS = []


def reals(*shape, low=-2.0, high=2.0):
    return torch.tensor(np.random.default_rng([len(RECORDS), *shape]).uniform(low, high, shape).round(1)).float()


def floats(*values):
    return torch.tensor(values).float()


def ints(*values):
    return torch.tensor(values).int()


def case(op, inputs, reference, **fields):
    """The fields are i, t and b for the arguments, and scalar, dimensions and properties."""
    results = reference(*inputs)
    results = results if isinstance(results, list | tuple) else [results]
    RECORDS.append({"op": op, **fields, "inputs": [*map(described, inputs)], "results": [*map(described, results)]})


def elementwise():
    signed, small, large = floats(-2.5, -0.5, 0, 1.5, 7), floats(-0.9, 0.2, 0.7), floats(1.5, 4)
    for name in [
        "abs",
        "neg",
        "sign",
        "square",
        "floor",
        "ceil",
        "exp",
        "expm1",
        "sin",
        "cos",
        "tan",
        "atan",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "erf",
        "erfc",
        "sigmoid",
    ]:
        case(name, [signed], getattr(torch, name))
    for name in ["asin", "acos", "atanh", "log1p"]:
        case(name, [small], getattr(torch, name))
    for name in ["sqrt", "rsqrt", "log", "acosh", "isnan", "isinf", "isfinite"]:
        case(name, [large], getattr(torch, name))
    for name in ["selu", "logsigmoid", "hardtanh", "softplus", "softsign", "mish"]:
        case(name, [signed], getattr(functional, name))

    def rational_tanh(x):
        y = x * 2 / 3
        return 1.7159 * y.sign() * (1 - 1 / (1 + y.abs() + y**2 + 1.41645 * y**4))

    for name, formula in {
        "cube": lambda x: x**3,
        "rint": torch.round,
        "round": lambda x: x.sign() * (x.abs() + 0.5).floor(),
        "oneminus": lambda x: 1 - x,
        "gelu": lambda x: x * torch.sigmoid(1.702 * x),
        "precise_gelu": lambda x: x / 2 * (1 + ((2 / np.pi) ** 0.5 * (x + (0.044715 * x) ** 3)).tanh()),
        "hard_sigmoid": lambda x: (0.2 * x + 0.5).clamp(0, 1),
        "rectified_tanh": lambda x: x.tanh().relu(),
        "rational_tanh": rational_tanh,
        "swish": functional.silu,
        "crelu": lambda x: torch.cat([x, -x]).relu(),
        "identity": lambda x: x,
        "stop_gradient": lambda x: x,
        "zeroslike": torch.zeros_like,
        "ones_as": torch.ones_like,
        "l2_loss": lambda x: x @ x / 2,
    }.items():
        case(name, [signed], formula)
    case("Reciprocal", [large], torch.reciprocal)
    case("sqrt", [ints(4, 2)], torch.sqrt)
    case("elu", [signed], lambda x: functional.elu(x, 0.5), t=[0.5])
    case("thresholdedrelu", [signed], lambda x: x * (x > 2), t=[2])
    case("relu", [signed], torch.relu, scalar=0)
    case("relu", [signed], lambda x: x.clamp(min=1), scalar=1)
    case("relu6", [signed], functional.relu6, scalar=0)
    case("leakyrelu", [signed], lambda x: functional.leaky_relu(x, 0.1), scalar=0.1, t=[0.1])
    case("step", [signed], lambda x: (x > 1).float(), scalar=1)
    case("log_x", [large], torch.log2, scalar=2)
    case("prelu", [reals(2, 2, 3), floats(0.5, 2)], functional.prelu, i=[2])
    case("softmax", [reals(2, 3)], lambda x: x.softmax(0), i=[0])
    case("log_softmax", [reals(2, 3)], lambda x: x.log_softmax(1))
    for name in ["ClipByValue", "clipbyvalue"]:
        case(name, [signed], lambda x: x.clamp(-1, 2), t=[-1, 2])
    case("clipbynorm", [floats([3, 4], [0.3, 0.4])], lambda x: x.renorm(2, 0, 1), t=[1], i=[1])

    for pairwise, scalar, formula in [
        ("add", "add_scalar", torch.add),
        ("subtract", "sub_scalar", torch.sub),
        ("reversesubtract", "rsub_scalar", lambda a, b: b - a),
        ("multiply", "mul_scalar", torch.mul),
        ("divide realdiv", "div_scalar", torch.div),
        ("reversedivide", "rdiv_scalar", lambda a, b: b / a),
        ("Pow pow_pairwise", "pow", torch.pow),
        ("maximum max_pairwise mergemax", "max_scalar", torch.maximum),
        ("minimum min_pairwise", "scalar_min", torch.minimum),
        ("fmod", "fmod_scalar", torch.fmod),
        ("floormod mod", "", torch.remainder),
        ("floordiv", "", torch.floor_divide),
        ("squaredsubtract", "", lambda a, b: (a - b) ** 2),
        ("tf_atan2", "", torch.atan2),
        ("mergeadd", "", torch.add),
        ("mergeavg", "", lambda a, b: (a + b) / 2),
        ("equals", "equals_scalar", torch.eq),
        ("not_equals", "notequals_scalar", torch.ne),
        ("less", "lessthan_scalar", torch.lt),
        ("less_equal", "lessthanorequal_scalar", torch.le),
        ("greater", "greaterthan_scalar", torch.gt),
        ("greater_equal", "greaterthanorequal_scalar", torch.ge),
    ]:
        for name in pairwise.split():
            case(name, [floats(-3.5, 2, 7), floats(2, 2, -3)], formula)
        if scalar:
            case(scalar, [floats(-3.5, 2, 7)], lambda x, formula=formula: formula(x, floats(2)), scalar=2)
    whole = [ints(7, -7, 7, -7), ints(2, 2, -3, -3)]
    case("floordiv", whole, lambda *_: ints(3, -3, -2, 2))
    case("mod", whole, lambda *_: ints(1, -1, 1, -1))
    case("floormod", whole, torch.remainder)
    case("floordiv", [floats(1), floats(0.1)], lambda *_: floats(10))
    case("mod", [floats(1), floats(0.1)], lambda *_: floats(0))
    case("add", [ints(1, 2), floats(0.5, 1)], torch.add)
    case("divide_no_nan", [floats(1, 2), floats(0, 4)], lambda *_: floats(0, 0.5))
    truths = [ints(1, 1, 0, 0).bool(), ints(1, 0, 1, 0).bool()]
    for name in ["and", "or", "xor"]:
        case(f"boolean_{name}", truths, getattr(torch, f"logical_{name}"))
    for name in ["boolean_not", "bool_not"]:
        case(name, truths[:1], torch.logical_not)
    case("select", [ints(1, 0).bool(), reals(2, 2), floats([5, 6], [7, 8])], lambda c, a, b: a.where(c[:, None], b))


def reductions_and_products():
    norm = torch.linalg.vector_norm
    for names, formula in {
        "reduce_sum": torch.sum,
        "reduce_prod": torch.prod,
        "reduce_max": torch.amax,
        "reduce_min": torch.amin,
        "reduce_mean": torch.mean,
        "reduce_norm1 asum": lambda x, axis: norm(x, 1, axis),
        "reduce_norm2": lambda x, axis: norm(x, 2, axis),
        "reduce_normmax amax": lambda x, axis: norm(x, np.inf, axis),
        "reduce_sqnorm": lambda x, axis: norm(x, 2, axis) ** 2,
        "all": torch.all,
        "any": torch.any,
    }.items():
        for name in names.split():
            x = floats([1, -3, 0], [2, 0.5, -1])
            case(name, [x], lambda x, formula=formula: formula(x, 1), dimensions=[1], b=[0, 1])
    case("reduce_sum", [reals(2, 3)], lambda x: x.sum().reshape(1, 1), dimensions=[2**31 - 1], b=[1, 1])
    case("reduce_sum", [reals(2, 3)], lambda x: x, b=[0, 1], properties={"isEmptyReduce": 1})
    case("reduce_sum", [reals(2, 3), ints(0)], lambda x, _: x.sum(0), b=[0, 1])
    case("var", [reals(2, 3)], lambda x: x.var(1, correction=0), dimensions=[1], properties={"biasCorrected": 0})
    case("std", [reals(2, 3)], lambda x: x.std(1, keepdim=True), dimensions=[1], properties={"keepDims": 1})
    for name in ["var", "std"]:
        case(name, [reals(2, 1)], lambda _: floats(0, 0), dimensions=[1], properties={"biasCorrected": 1})
    case("reduce_logsumexp", [reals(2, 3)], lambda x: x.logsumexp(0, True), i=[0], t=[1])
    case("moments", [reals(2, 3)], lambda x: [x.mean(1), x.var(1, correction=0)], i=[1])
    for name, formula in {
        "dot": lambda a, b: (a * b).sum(1),
        "manhattan": lambda a, b: norm(a - b, 1, 1),
        "euclidean": lambda a, b: norm(a - b, 2, 1),
        "cosinesimilarity": functional.cosine_similarity,
        "cosinedistance": lambda a, b: 1 - functional.cosine_similarity(a, b),
    }.items():
        case(name, [reals(2, 3), reals(2, 3).flip(1)], formula, dimensions=[1], t=[0, 0])
    case("argmax", [reals(2, 3)], lambda x: x.argmax(1, True), i=[1], b=[1])
    case("argmin", [reals(2, 3)], lambda x: x.argmin().int(), b=[0])
    case("cumsum", [reals(2, 3)], lambda x: x.cumsum(1) - x, i=[1, 0, 1])
    case("cumprod", [reals(2, 3)], lambda x: x.flatten().flip(0).cumprod(0).flip(0).reshape(2, 3), i=[0, 1])
    case("top_k", [reals(2, 4)], lambda x: [x.topk(2)[0], x.topk(2)[1].int()], i=[1, 2])
    case("top_k", [floats(5, 1, 9, 7)], lambda _: [floats(5, 9, 7), ints(0, 2, 3)], i=[3], b=[0])
    case("mmul", [reals(3, 2), reals(3, 4)], lambda a, b: a.T @ b, i=[1, 0, 0])
    case("matmul", [reals(2, 3), reals(4, 3)], lambda a, b: 2 * (a @ b.T).T, i=[0, 1, 1], t=[2, 0])
    case(
        "tensordot",
        [reals(2, 3, 1), reals(3, 2, 2)],
        lambda *x: torch.tensordot(*x, [[0, 1], [2, 0]]),
        i=[2, 0, 1, 2, 2, 0],
    )
    case("xw_plus_b", [reals(2, 3), reals(3, 2), reals(2)], lambda x, w, b: x @ w + b)
    case("relu_layer", [reals(2, 3), reals(3, 2), reals(2)], lambda x, w, b: (x @ w + b).relu())


def tensors():
    cube = torch.arange(24.0).reshape(2, 3, 4)
    matrix = cube[0, :2, :3]
    case("cast", [floats(-1.5, 2.5)], lambda x: x.int(), i=[9])
    case("shape_of", [matrix], lambda x: np.array(x.shape))
    case("size", [matrix], lambda x: x.numel())
    case("size_at", [matrix], lambda x: x.shape[1], i=[1])
    case("rank", [matrix], lambda x: np.int32(x.ndim))
    case("reshape", [matrix], lambda x: x.reshape(3, 2), i=[-1, 2])
    case("reshape", [matrix], lambda x: x.reshape(3, 2), i=[-ord("c"), 3, 2])
    case("reshape", [matrix, ints(3, 2)], lambda x, _: x.numpy().reshape(3, 2, order="F"), i=[-ord("f")])
    case("flatten_2d", [cube], lambda x: x.reshape(6, 4), i=[2])
    case("permute", [cube], lambda x: x.permute(1, 2, 0), i=[1, 2, 0])
    case("transpose", [matrix], lambda x: x.T)
    case("expand_dims", [matrix], lambda x: x[..., None], i=[-1])
    case("squeeze", [reals(2, 1, 1)], lambda x: x[:, 0], i=[1])
    case("broadcast_to", [floats(1, 2), ints(2, 2)], lambda x, _: x.expand(2, 2))
    case("tile", [matrix], lambda x: x.tile(2, 1), i=[2, 1])
    case("concat", [matrix, -matrix], lambda *x: torch.cat(x, 1), i=[1])
    case("concat", [matrix, -matrix, torch.tensor(1)], lambda *x: torch.cat(x[:2], 1), b=[1])
    case("stack", [matrix, -matrix], lambda *x: torch.stack(x, 1), i=[1])
    case("unstack", [matrix], lambda x: x.unbind(1), i=[1])
    case("split", [cube[0]], lambda x: x.chunk(2, 1), i=[2, 1])
    case("split", [torch.tensor(1), cube[0]], lambda _, x: x.chunk(2, 1), i=[2])
    case("split_v", [matrix, ints(1, -1)], lambda x, _: x.split([1, 2], 1), i=[1])
    case("slice", [cube], lambda x: x[:, 1:, 2:3], i=[0, 1, 2, -1, 2, 1])
    case("strided_slice", [cube], lambda x: x[1:, ..., 2], i=[0, 2, 1, 0, 4, 1, 0, 2, 0, 0, 3, 1, 1, 1])
    case("strided_slice", [matrix, ints(1, 0), ints(1, 0), ints(1, 1)], lambda x, *_: x[:1, None], i=[1, 0, 0, 2, 0])
    case("reverse", [matrix], lambda x: x.flip(1), i=[1])
    case("reverse_sequence", [matrix, ints(2, 3)], lambda *_: floats([1, 0, 2], [6, 5, 4]), i=[1, 0])
    case("gather", [matrix, ints(2, 0)], lambda x, at: x[:, at], i=[1])
    case("gather", [matrix], lambda x: x[:, [2, 0]], i=[1, 2, 0])
    case("gather", [matrix], lambda x: x[1], i=[0, 1])
    case("gather_nd", [cube, ints([1, 2], [0, 1])], lambda x, at: x[at[:, 0], at[:, 1]])
    case("embedding_lookup", [matrix, ints(1, 1, 0)], lambda x, at: x[at], i=[0])
    for number, (mode, more) in enumerate([("constant", {"constant_values": 9}), ("reflect", {}), ("symmetric", {})]):
        case("pad", [matrix, ints([1, 0], [1, 2])], lambda *x, m=mode, k=more: np.pad(*x, m, **k), i=[number], t=[9])
    case("onehot", [ints(2, 0)], lambda x: functional.one_hot(x.long(), 3).T * 6.0 - 1, i=[0, 3], t=[5, -1])
    case("fill", [ints(2, 1)], lambda _: floats([3], [3]), t=[3])
    case("range", [], lambda: torch.arange(1, 8, 3), t=[1, 8, 3])


def last(x):
    return x.movedim(1, -1)


def first(x):
    return x.movedim(-1, 1)


def filters(w):
    """From [kernel..., a, b] to [b, a, kernel...]."""
    return w.movedim((-1, -2), (0, 1))


def depthwise(x, w):
    return functional.conv2d(x, w.permute(2, 3, 0, 1).flatten(0, 1)[:, None], groups=x.shape[1])


def images():
    image, volume, bias = reals(1, 2, 4, 3), reals(1, 2, 2, 3, 2), floats(1, -1, 0.5)
    conv2d, pad = functional.conv2d, functional.pad
    causal = lambda x, w: last(functional.conv1d(pad(first(x), (2, 0)), filters(w), dilation=2))  # noqa: E731
    case("conv1d", [reals(1, 4, 2), reals(2, 2, 1)], causal, i=[2, 1, 0, 2, 2, 1])
    operands = [image, reals(2, 3, 2, 3), bias]
    case("conv2d", operands, lambda x, w, b: conv2d(x, filters(w), b, (2, 1), (0, 1)), i=[2, 3, 2, 1, 0, 1, 1, 1, 0, 0])
    same = [2, 2, 1, 1, 0, 0, 1, 1, 1]
    case(
        "conv2d",
        [last(image), reals(1, 2, 2, 2)],
        lambda x, w: last(conv2d(pad(first(x), (0, 1, 0, 1)), w)),
        i=[*same, 1, 1],
    )
    case("conv2d", [image, reals(1, 2, 2, 2)], lambda x, w: conv2d(pad(x, (0, 1, 0, 1)), first(w)), i=[*same, 0, 2])
    window = [2, 2, 1, 1, 1, 2, 0, 0, 0, 1, 1, 1, 0]
    for name, formula in [("conv3dnew", functional.conv3d), ("deconv3d", functional.conv_transpose3d)]:
        case(
            name,
            [volume, reals(2, 2, 1, 2, 2)],
            lambda x, w, f=formula: f(x, filters(w), stride=(1, 1, 2)),
            i=[*window, 0],
        )
    case(
        "deconv2d",
        [image, reals(2, 2, 3, 2), bias],
        lambda x, w, b: functional.conv_transpose2d(x, filters(w), b, (1, 2), (1, 0)),
        i=[2, 2, 1, 2, 1, 0, 1, 1, 0, 0],
    )
    valid = [2, 2, 1, 1, 0, 0, 1, 1, 0]
    case("depthwise_conv2d", [image, reals(2, 2, 2, 2)], depthwise, i=[*valid, 0])
    separable = lambda x, w, points, b: conv2d(depthwise(x, w), filters(points), b)  # noqa: E731
    case("sconv2d", [image, reals(2, 2, 2, 2), reals(1, 1, 4, 3), bias], separable, i=[*valid, 0])
    case("maxpool2d", [last(image)], lambda x: last(functional.max_pool2d(first(x), 2, 1)), i=[*valid, 0, 1])
    for counts in [0, 1]:
        average = lambda x, c=counts: functional.avg_pool2d(x, 2, 2, 1, count_include_pad=bool(c))  # noqa: E731
        case("avgpool2d", [image], average, i=[2, 2, 2, 2, 1, 1, 1, 1, 0, counts, 0])
    for name, formula in [("maxpool3dnew", functional.max_pool3d), ("avgpool3dnew", functional.avg_pool3d)]:
        case(name, [volume], lambda x, f=formula: f(x, (2, 2, 1), (1, 1, 2)), i=[*window, 0, 0])
    case("upsampling2d", [reals(1, 1, 2, 2)], lambda x: functional.interpolate(x, None, (1, 2)), i=[1, 2, 1])
    case("upsampling3d", [reals(1, 1, 1, 2, 2)], lambda x: x.repeat_interleave(2, 1), i=[2, 1, 1, 0])
    unblock = lambda x: x.reshape(1, 1, 2, 2, 2, 2).transpose(2, 3).reshape(1, 2, 4, 2)  # noqa: E731
    case("depth_to_space", [reals(1, 1, 2, 8)], unblock, i=[2, 1])
    case("space_to_depth", [reals(1, 1, 2, 4)], lambda x: functional.pixel_unshuffle(x, 2), i=[2, 0])
    for name, mode, flags in [("resize_bilinear", "bilinear", [0, 1]), ("resize_nearest_neighbor", "nearest", [0, 0])]:
        resize = lambda x, m=mode: last(functional.interpolate(first(x), (3, 2), mode=m))  # noqa: E731
        case(name, [reals(1, 2, 3, 1)], resize, i=[3, 2], b=flags)
    case("resize_bilinear", [ints(0, 1).reshape(1, 1, 2, 1)], lambda _: floats([[[0], [0.5], [1], [1]]]), i=[1, 4])
    case(
        "lrn",
        [reals(1, 1, 2, 4)],
        lambda x: last(functional.local_response_norm(first(x), 3, 1.5, 0.75, 2)),
        i=[1],
        t=[2, 0.5, 0.75],
    )
    case("biasadd", [reals(1, 3, 2), bias], lambda x, b: x + b[:, None], b=[1])
    statistics = [reals(2, 3), reals(3), floats(4, 1, 0.5), floats(1, 2, 3), bias]
    case("batchnorm", statistics, lambda *x: functional.batch_norm(*x, eps=0.01), i=[1, 1, 1], t=[0.01])
    case("batchnorm", statistics[:4], lambda x, m, v, b: functional.batch_norm(x, m, v, None, b), i=[0, 1], t=[1e-5])
    case("layer_norm", [reals(2, 3), reals(3), bias], lambda x, *p: functional.layer_norm(x, [3], *p, 0), i=[1], b=[1])
    case("standardize", [reals(2, 3)], lambda x: functional.layer_norm(x, [3], eps=0), i=[1])
    for name in ["dropout", "dropout_inverted"]:
        case(name, [floats(1, 2)], lambda x: x, t=[1])


def lstm(x, wx, wr, b, h, c, peepholes, lengths=None, clip=np.inf, gate=torch.sigmoid):
    """For x with the steps first."""
    outputs = []
    for t, step in enumerate(x):
        i, f, g, o = (step @ wx + h @ wr + b).chunk(4, 1)
        pi, pf, po = peepholes.chunk(3)
        next_c = (gate(f + pf * c) * c + gate(i + pi * c) * g.tanh()).clamp(-clip, clip)
        next_h = gate(o + po * next_c) * next_c.tanh()
        active = torch.tensor(True) if lengths is None else (t < lengths)[:, None]
        h, c = next_h.where(active, h), next_c.where(active, c)
        outputs.append(h * active)
    return torch.stack(outputs), h, c


def sequences():
    def batch_first(x, *operands):
        y, h, c = lstm(x.transpose(0, 1), *operands, clip=0.5)
        return y.transpose(0, 1), h, c

    def backward(x, wx, wr, lengths):
        zeros = torch.zeros(2, 1)
        soft = functional.softsign
        y = lstm(x.permute(2, 0, 1).flip(0), wx, wr, 0, zeros, zeros, torch.zeros(3), lengths, gate=soft)[0]
        return y.flip(0).permute(1, 2, 0)

    def both(join):
        def run(x, *operands):
            a, b = lstm(x, *(part[0] for part in operands)), lstm(x.flip(0), *(part[1] for part in operands))
            return join(a[0], b[0].flip(0)), torch.stack([a[2], b[2]])

        return run

    operands = [reals(2, 3, 2), reals(2, 4), reals(1, 4), reals(4), reals(2, 1), -reals(2, 1) / 2, reals(3)]
    case("lstmLayer", operands, batch_first, i=[1, 0, 2, 0, 0], t=[0.5], b=[1, 0, 1, 1, 1, 1, 1, 1])
    operands = [reals(2, 2, 3), reals(2, 4), reals(1, 4), ints(3, 2)]
    case("lstmLayer", operands, backward, i=[2, 1, 9, 0, 0], t=[0], b=[0, 1, 0, 0, 0, 1, 0, 0])
    joins = {2: torch.add, 3: lambda *y: torch.cat(y, 2), 4: lambda *y: torch.stack(y, 1)}
    for direction, join in joins.items():
        operands = [
            reals(3, 1, 2),
            reals(2, 2, 4),
            reals(2, 1, 4),
            reals(2, 4),
            reals(2, 1, 1),
            -reals(2, 1, 1),
            reals(2, 3),
        ]
        arguments = [3 if direction == 4 else 0, direction, 2, 0, 0]
        case("lstmLayer", operands, both(join), i=arguments, t=[0], b=[1, 0, 1, 1, 1, 1, 0, 1])

    def gru(x, h, wx, wh, b):
        return torch.stack([h := torch.gru_cell(step, h, wx.T, wh.T, b, b * 0) for step in x])

    def gru_cell(x, h, gates, weights, gate_bias, bias):
        r, u = (torch.cat([x, h], 1) @ gates + gate_bias).sigmoid().chunk(2, 1)
        c = (torch.cat([x, r * h], 1) @ weights + bias).tanh()
        return r, u, c, u * h + (1 - u) * c

    case("gru", [reals(3, 1, 3), reals(1, 2), reals(3, 6), reals(2, 6), reals(6)], gru)
    case("gruCell", [reals(1, 1), reals(1, 2), reals(3, 4), reals(3, 2), reals(4), reals(2)], gru_cell)

    def attention(q, k, v, mask):
        return functional.scaled_dot_product_attention(q.mT, k.mT, v.mT, mask.bool()).mT

    def heads(q, k, v, wq, wk, wv, wo, mask):
        return wo.T @ attention(wq @ q[:, None], wk @ k[:, None], wv @ v[:, None], mask).flatten(1, 2)

    operands, mask = [reals(1, 2, 2), reals(1, 2, 3), reals(1, 4, 3)], floats([1, 0, 1])
    case("dot_product_attention", [*operands, mask], attention, i=[1, 0])
    case("dot_product_attention", operands, lambda q, k, v: [v @ (w := (k.mT @ q).softmax(1)), w], i=[0, 1])
    weights = [reals(2, 3, 2), reals(2, 3, 2).flip(1), reals(2, 3, 4), reals(6, 1)]
    case("multi_head_dot_product_attention", [*operands, *weights, mask], heads, i=[1, 0])


def losses():
    predictions, labels, weights = floats([0.2, 0.7], [0.9, 0.4]), floats([0, 1], [0, 1]), floats([2], [0])
    reductions = [lambda terms: terms, torch.sum, lambda terms: terms.sum() / 4, lambda terms: terms.sum() / 2]

    def loss(name, terms, mode=1, more=(), **fields):
        case(
            name,
            [predictions, weights, labels],
            lambda p, w, y: reductions[mode](w * terms(p, y)),
            i=[mode, *more],
            **fields,
        )

    for mode in range(4):
        loss("mean_sqerr_loss", lambda p, y: (p - y) ** 2, mode)
    loss("absolute_difference_loss", lambda p, y: (p - y).abs())
    loss("mean_pairwssqerr_loss", lambda p, y: 2 * (p - y).diff() ** 2)
    loss("hinge_loss", lambda p, y: (1 - (2 * y - 1) * p).relu())
    loss("huber_loss", lambda p, y: functional.huber_loss(p, y, "none", 0.25), t=[0.25])
    loss("log_loss", lambda p, y: -y * (p + 0.1).log() - (1 - y) * (1.1 - p).log(), t=[0.1])
    loss("log_poisson_loss", lambda p, y: p.exp() - y * p)
    stirling = lambda y: y * y.log() - y + (2 * np.pi * y).log() / 2  # noqa: E731
    full = lambda p, w, y: w * (p.exp() - y * p + stirling(y))  # noqa: E731
    case("log_poisson_loss", [floats(0.2, 0.7, 1), floats(1, 1, 2), floats(0.5, 1, 3)], full, i=[0, 1])
    loss("cosine_distance_loss", lambda p, y: 1 - (p * y).sum(1, True), more=[1])
    sigmoid = functional.binary_cross_entropy_with_logits
    loss("sigm_cross_entropy_loss", lambda p, y: sigmoid(p, 0.8 * y + 0.1, reduction="none"), t=[0.2])
    softmax = lambda p, y, **more: functional.cross_entropy(p, y, reduction="none", **more)  # noqa: E731
    loss("softmax_cross_entropy_loss", lambda p, y: softmax(p, y, label_smoothing=0.2)[:, None], t=[0.2])

    # Above rank 2, these two still take the size of axis 1 for their count.
    def pairs(p, _, y):
        return (2 * ((p - y) ** 2).sum((1, 2)) - (p - y).sum((1, 2)) ** 2).sum() * 2

    operands = [reals(2, 2, 3), torch.tensor(1.0), torch.eye(3)[ints([0, 2], [1, 1])]]
    case("mean_pairwssqerr_loss", operands, pairs, i=[1])
    smoothed = lambda p, _, y: -((0.8 * y + 0.1) * p.log_softmax(2)).sum(2)  # noqa: E731
    case("softmax_cross_entropy_loss", operands, smoothed, i=[0], t=[0.2])
    case("softmax_cross_entropy_loss_with_logits", [predictions, labels], softmax, i=[1])
    case(
        "sparse_softmax_cross_entropy_loss_with_logits", [torch.tensor([1, 0]), predictions], lambda y, p: softmax(p, y)
    )


def special():
    shapes, points = floats(0.5, 1, 12), floats(0.25, 3, 9)
    for name in ["lgamma", "digamma"]:
        case(name, [floats(-1.25, 0.5, 7)], getattr(torch, name))
    for name in ["igamma", "igammac"]:
        case(name, [shapes, points], getattr(torch, name))
    case("polygamma", [floats(2, 2, 2), points], lambda _, x: torch.polygamma(2, x))
    # I_x(a, 2) has a closed form.
    case("betainc", [shapes, floats(2, 2, 2), floats(0.1, 0.5, 0.7)], lambda a, _, x: x**a * (1 + a * (1 - x)))


def scatters():
    x, at, updates = floats([1, 2], [3, 4], [5, 6]), ints(2, 0), floats([7, 1], [-1, 3])

    def scattered(combine):
        return lambda x, at, new: x.index_put([at.flatten().long()], combine(x[at.flatten()], new))

    formulas = {"add": torch.add, "sub": torch.sub, "mul": torch.mul, "max": torch.maximum, "min": torch.minimum}
    for name, combine in (formulas | {"upd": lambda _, new: new}).items():
        case(f"scatter_{name}", [x, at, updates], scattered(combine), b=[0])
    for name, combine in {"add": torch.add, "sub": torch.sub, "update": lambda _, new: new}.items():
        case(f"scatter_nd_{name}", [x, at[:, None], updates], scattered(combine))
    case("scatter_nd", [ints([2], [2]), floats(1, 4), ints(3)], lambda *_: floats(0, 0, 5))


def other_versions():
    """The names and arguments of earlier and later versions, and what an import from TensorFlow leaves."""
    matrix, scalar = floats([1, 7, 3], [6, 5, 4]), torch.tensor
    case("stridedslice", [matrix, ints(1), ints(2), ints(1)], lambda x, *_: x[1], i=[0, 0, 0, 0, 1])
    case("noop", [], lambda: torch.zeros(0).bool())
    case("Assert", [ints(1).bool(), matrix], lambda *_: scalar(True))
    case("identity_n", [matrix, ints(1, 2)], lambda *x: x)
    case("assign", [matrix, floats(1, 2, 3)], lambda x, y: y.expand_as(x))
    case("assign", [matrix], lambda x: x)
    for axis in [1, 2**31 - 1]:
        case("expand_dims", [matrix, scalar(1)], lambda x, _: x[:, None], i=[axis])
    case("permute", [matrix, ints(1, 0)], lambda x, _: x.T, i=[1, 0])
    case("shape_of", [matrix], lambda x: ints(*x.shape), i=[9])
    case("split_v", [matrix, ints(1, 2)], lambda x, _: x.split([1, 2], 1), i=[1, 2])
    case("reverse_v2", [matrix, ints(0)], lambda x, _: x.flip(0))
    for number, mode in enumerate(["reflect", "symmetric"]):
        case("mirror_pad", [matrix, ints([1, 0], [1, 2])], lambda *x, m=mode: np.pad(*x, m), i=[number])
    case("linspace", [scalar(1.0), scalar(5.0), scalar(3)], lambda *_: floats(1, 3, 5))
    case("lin_space", [], lambda: floats(1, 3, 5), t=[1, 5], i=[3])
    case("lin_space", [], lambda: floats(1, 6, 11), t=[1, 5], i=[3], b=[0])
    case("mergesum", [matrix, matrix], torch.add)
    case("imax", [matrix], lambda x: x.argmax(1), dimensions=[1], b=[0, 1])
    case("imin", [matrix], lambda x: x.argmin(0, True), dimensions=[0], b=[1, 1])
    case("ClipByValue", [matrix, scalar(2.0), scalar(5.0)], torch.clamp)
    case("clipbynorm", [matrix, scalar(8.0)], lambda x, _: x.renorm(2, 0, 8), i=[1])
    for flag, share in [(0, 1), (1, 0)]:
        case("dropout", [matrix], lambda x: [x, torch.ones_like(x)], t=[share], i=[7], b=[flag])

    x, w = reals(2, 3), reals(3, 4)
    case("xw_plus_b", [x, w.T, reals(4)], lambda x, w, b: x @ w.T + b, i=[1])
    case("xw_plus_b", [x, w, reals(4)], lambda x, w, b: x @ w + b, i=[0, 0, 0])
    case("xw_plus_b", [x.T, w, reals(4)], lambda x, w, b: (x.T @ w + b).T, i=[1, 0, 1])
    case("xw_plus_b", [x, w.T, reals(4)], lambda x, w, b: x @ w.T + b, i=[0, 1, 0])
    case("xw_plus_b", [x.T, w.T, reals(2)], lambda x, w, b: x.T @ w.T + b[:, None], i=[1, 1, 0])

    same = lambda x, w: last(functional.conv1d(first(x), filters(w), padding=1))  # noqa: E731
    case("conv1d", [reals(1, 4, 2), reals(3, 2, 1)], same, i=[3, 1, 0, 1, 1])
    corners = lambda x, _: last(functional.interpolate(first(x), (3, 4), mode="bilinear", align_corners=True))  # noqa: E731
    case("resize_bilinear", [reals(1, 2, 3, 1), ints(3, 4)], corners, i=[1])
    statistics = [matrix, floats(1, 2, 3), floats(4, 5, 6)]
    case("batchnorm_new", statistics, lambda *x: functional.batch_norm(*x, eps=0.01), i=[0, 0, 1], t=[0.01])
    weights = [reals(1, 1, 1), floats([0]), floats([0, 0, 0]), floats([0, 0, 0]), floats(0, 0, 1)]
    case("gru", weights, lambda *_: floats([[np.tanh(1) / 2]]), b=[0])


if __name__ == "__main__":
    for add_cases in [
        elementwise,
        reductions_and_products,
        tensors,
        images,
        sequences,
        losses,
        special,
        scatters,
        other_versions,
    ]:
        add_cases()
    write_records(TESTS / "ops/formats/samediff/data/ops.jsonl", RECORDS)
