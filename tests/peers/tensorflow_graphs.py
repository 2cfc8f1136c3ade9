"""Small graphs for each TensorFlow op that dodiff maps. Run as a program, it records them with TensorFlow's results."""

import inspect

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from records import TESTS, described, write_records
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

FOLDER = TESTS / "ops/formats/tensorflow/data"
op = tf.raw_ops
CASES = {}


def case(label, build, *inputs, reference=None, stops=None):
    """`reference` gives the results of a graph that TensorFlow cannot run on a CPU.

    `stops` is a part of dodiff's message, and then other inputs, for which TensorFlow fails.
    """
    assert label not in CASES
    CASES[label] = (build, [np.asarray(value) for value in inputs], reference, stops)


def reals(*shape, low=-2.0, high=2.0):
    generator = np.random.default_rng([len(CASES), *shape])
    return generator.uniform(low, high, shape).round(1).astype(np.float32)


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int32)


def raw(name, *inputs, label="", **others):
    """The op's first parameters are placeholders; `others` are constants and attributes."""
    function = getattr(op, name)
    parameters = inspect.signature(function).parameters
    case(f"{name} {label}".strip(), lambda *x: function(**dict(zip(parameters, x, strict=False)), **others), *inputs)


def elementwise():
    signed, small, large = floats(-2.5, -0.5, 0, 1.5, 7), floats(-0.9, 0.2, 0.7), floats(1.5, 4)
    names = """
        Abs Neg Sign Square Exp Expm1 Sin Cos Tan Atan Sinh Cosh Tanh Asinh Erf Erfc Floor Ceil Round Rint Relu
        Relu6 Elu Selu Sigmoid Softplus Softsign L2Loss Identity Snapshot StopGradient PreventGradient ZerosLike
        OnesLike
    """
    for name in names.split():
        raw(name, signed)
    for name in ["Asin", "Acos", "Atanh", "Log1p"]:
        raw(name, small)
    for name in ["Sqrt", "Rsqrt", "Log", "Acosh", "Reciprocal", "Inv"]:
        raw(name, large)
    for name in ["IsNan", "IsInf", "IsFinite"]:
        case(name, lambda x, name=name: getattr(op, name)(x=tf.math.log(x)), floats(-1, 0, 1))
    names = """
        Add AddV2 Sub Mul Div RealDiv FloorDiv FloorMod Mod TruncateMod Maximum Minimum SquaredDifference Atan2
        Equal NotEqual Less LessEqual Greater GreaterEqual
    """
    for name in names.split():
        raw(name, floats([-3.5, 2], [7, -2]), floats(1.5, -2))
    for name in ["Div", "FloorDiv", "FloorMod", "TruncateMod", "BitwiseAnd", "BitwiseOr", "BitwiseXor"]:
        raw(name, ints(7, -7, 7, -7), ints(2, 2, -3, -3), label="of integers")
    for name in ["LogicalAnd", "LogicalOr"]:
        raw(name, [True, True, False, False], [True, False, True, False])
    raw("LogicalNot", [True, False])
    raw("Invert", ints(0, -5))
    raw("FloorDiv", floats(1, -1, 6), floats(0.1, 0.1, 0.2), label="of a quotient that rounds up")
    raw("FloorDiv", np.float16([3]), np.float16([0.3]), label="of halves")
    raw("Pow", large, floats(-2, 0.5))
    raw("DivNoNan", floats(1, 2), floats(0, 4))
    case("MulNoNan", lambda x, y: op.MulNoNan(x=1 / x, y=y), floats(0, 2), floats(0, 4))
    raw("Xlogy", floats(0, 2), floats(0, 4))
    raw("LeakyRelu", signed, alpha=0.25)
    raw("Softmax", reals(2, 3))
    raw("LogSoftmax", reals(2, 3))
    raw("ClipByValue", signed, clip_value_min=-1.0, clip_value_max=2.0)
    raw("ClipByValue", signed, clip_value_min=2.0, clip_value_max=-1.0, label="with crossed bounds")
    raw("Cast", signed, DstT=tf.int32)
    raw("Cast", floats(-1.5, 255.5, 300), DstT=tf.uint8, label="that wraps around")
    raw("Select", [True, False], reals(2, 2), floats([5, 6], [7, 8]))
    raw("SelectV2", [True, False], reals(2, 2), floats([5, 6], [7, 8]))
    raw("EnsureShape", signed, shape=[None])
    raw("PlaceholderWithDefault", signed, shape=[None])
    case("AddN", lambda x, y: op.AddN(inputs=[x, y, x]), small, small * 2)
    case("IdentityN", lambda x, y: op.IdentityN(input=[x, y]), small, ints(1))


def reductions_and_products():
    for name in ["Sum", "Mean", "Prod", "Max", "Min"]:
        raw(name, reals(2, 3, 2), axis=[0, -1])
    raw("Sum", reals(2, 3), axis=1, keep_dims=True, label="along a scalar axis")
    raw("Mean", reals(2, 3), axis=np.zeros(0, np.int32), label="along no axis")
    raw("All", [[True, False], [True, True]], axis=1)
    raw("Any", [[True, False], [False, False]], axis=1)
    raw("ArgMax", reals(2, 3), dimension=1)
    raw("ArgMin", reals(2, 3), dimension=0, output_type=tf.int32)
    for name in ["ArgMax", "ArgMin"]:
        case(
            f"{name} past NaN",
            lambda x, name=name: getattr(op, name)(input=tf.sqrt(x), dimension=0),
            floats(4, -1, 9, 1),
        )
    raw("Cumsum", reals(2, 3), axis=1, exclusive=True)
    raw("Cumprod", reals(2, 3), axis=-1, reverse=True)
    raw("TopKV2", reals(2, 4), k=2)
    raw("MatMul", reals(3, 2), reals(3, 4), transpose_a=True)
    raw("MatMul", reals(2, 3), reals(4, 3), transpose_b=True, label="by a transpose")
    raw("BatchMatMul", reals(2, 2, 3), reals(2, 3, 1))
    raw("BatchMatMulV2", reals(2, 2, 3), reals(1, 3), adj_y=True)
    raw("BatchMatMulV3", reals(2, 3, 2), reals(3, 1), adj_x=True, Tout=tf.float32)
    raw("MatrixBandPart", reals(3, 3), num_lower=-1, num_upper=0)
    case("Einsum", lambda a, b: op.Einsum(inputs=[a, b], equation="abc,cde->abde"), reals(1, 2, 3), reals(3, 2, 2))


def tensors():
    cube = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    matrix = cube[0, :2, :3]
    raw("Shape", matrix)
    raw("Size", matrix, out_type=tf.int64)
    raw("Rank", matrix)
    case("ShapeN", lambda a, b: op.ShapeN(input=[a, b]), matrix, floats(1))
    raw("Reshape", matrix, shape=[-1, 2])
    case("Reshape by computed sizes", lambda x: tf.reshape(x, [tf.shape(x)[0] * 3, -1]), cube)
    raw("ExpandDims", matrix, axis=-1)
    raw("Squeeze", reals(2, 1, 1), axis=[1])
    raw("Squeeze", reals(2, 1, 1), label="of all")
    raw("Transpose", cube, perm=[1, 2, 0])
    raw("BroadcastTo", ints(1, 2), shape=[2, 2])
    raw("Tile", matrix, multiples=[2, 1])
    case("Pack", lambda a, b: op.Pack(values=[a, b], axis=1), ints(1, 2), ints(3, 4))
    case("Concat", lambda a: op.Concat(concat_dim=1, values=[a, -a]), matrix)
    case("ConcatV2", lambda a: op.ConcatV2(values=[a, -a], axis=-2), matrix)
    raw("Unpack", matrix, num=2)
    case("Split", lambda x: op.Split(axis=-1, value=x, num_split=3), matrix)
    raw("SplitV", matrix, size_splits=ints(1, -1), axis=1, num_split=2)
    raw("Slice", cube, begin=[0, 1, 2], size=[-1, 2, 1])
    for label, pick in {
        "bounds": lambda x: x[1:, :-1, 1:9:2],
        "backwards": lambda x: x[::-1, 2:0:-1, :1:-1],
        "indices": lambda x: x[-1, :, 2],
        "an ellipsis": lambda x: x[..., 1, 2],
        "new axes": lambda x: x[None, 1, ..., None, 1:3],
        "an empty ellipsis": lambda x: x[0, None, 1, ..., 2, None],
        "computed bounds": lambda x: x[tf.shape(x)[0] - 1, : tf.shape(x)[0]],
    }.items():
        case(f"StridedSlice with {label}", pick, cube)
    raw("ReverseV2", matrix, axis=[1])
    raw("ReverseSequence", matrix, seq_lengths=ints(2, 3), seq_dim=1)
    raw("Pad", matrix, paddings=[[1, 0], [0, 2]])
    raw("PadV2", matrix, paddings=[[0, 1], [1, 0]], constant_values=9.0)
    for mode in ["REFLECT", "SYMMETRIC"]:
        raw("MirrorPad", matrix, paddings=[[1, 0], [1, 2]], mode=mode, label=mode)
    raw("Gather", matrix, ints(1, 1, 0))
    raw("GatherV2", matrix, ints([2], [0]), axis=1)
    raw("GatherV2", cube, ints([2, 1], [0, 0]), axis=1, batch_dims=1, label="in a batch")
    raw("GatherNd", cube, ints([1, 2], [0, 1]))
    raw("ScatterNd", ints([1], [1], [3]), floats(1, 2, 4), shape=[4])
    raw("TensorScatterUpdate", matrix, ints([1, 2]), floats(9))
    raw("TensorScatterAdd", matrix, ints([1, 2], [1, 2]), floats(9, 1))
    raw("Where", [[True, False], [True, True]])
    case("Fill", lambda x: op.Fill(dims=tf.shape(x), value=3.0), matrix)
    case("Range", lambda x: op.Range(start=1, limit=tf.size(x), delta=2), matrix)
    raw("OneHot", ints(2, -1, 0), depth=3, on_value=5.0, off_value=-1.0, axis=0)
    case("Const, splatted", lambda x: x + tf.constant(1.5, shape=[2, 3]), matrix)
    for dtype in [tf.bool, tf.int8, tf.uint16, tf.uint32, tf.uint64, tf.int64, tf.half, tf.bfloat16, tf.double]:
        constant = np.array(3).astype(dtype.as_numpy_dtype)
        case(f"Const of {dtype.name}", lambda x, c=constant: x * tf.cast(tf.constant(c), tf.float32), floats(2))

    def has_moments(draws, mean, deviation):
        return tf.abs([tf.reduce_mean(draws) - mean, tf.math.reduce_std(draws) - deviation]) < 0.05

    case("RandomUniform", lambda: has_moments(op.RandomUniform(shape=[20000], dtype=tf.float32), 0.5, 12**-0.5))
    case("RandomStandardNormal", lambda: has_moments(op.RandomStandardNormal(shape=[20000], dtype=tf.float32), 0, 1))


def in_both_formats(name, image, label="", operand="input", lists=(), **others):
    """Arguments in `lists` have an item for each axis, or two."""
    rank = image.ndim
    first, last = [0, rank - 1, *range(1, rank - 1)], [0, *range(2, rank), 1]
    formats = ["NHWC", "NCHW"] if rank == 4 else ["NDHWC", "NCDHW"]
    moved = others | {key: np.reshape(others[key], (rank, -1))[first].ravel().tolist() for key in lists}

    def apply(x, layout, arguments):
        results = getattr(op, name)(**{operand: x}, data_format=layout, **arguments)
        return results[0] if isinstance(results, tuple) else results

    case(f"{name} {label}".strip(), lambda x: apply(x, formats[0], others), image)
    case(
        f"{name} {label} in {formats[1]}".replace("  ", " "),
        lambda x: apply(x, formats[1], moved),
        image.transpose(first),
        reference=lambda x: tf.transpose(apply(tf.transpose(x, last), formats[0], others), first),
    )


def layers():
    image, volume = reals(1, 3, 4, 2), reals(1, 2, 3, 2, 2)
    strided = {"strides": [1, 2, 1, 1], "padding": "SAME", "lists": ["strides"]}
    strided3 = {"strides": [1, 1, 2, 1, 1], "padding": "SAME", "lists": ["strides"]}
    in_both_formats("Conv2D", image, filter=reals(2, 3, 2, 3), **strided)
    raw("Conv2D", image, filter=reals(2, 2, 1, 4), strides=[1] * 4, padding="VALID", label="in groups")
    in_both_formats(
        "Conv2D",
        image,
        "dilated and padded",
        filter=reals(2, 2, 2, 1),
        strides=[1] * 4,
        dilations=[1, 1, 2, 1],
        padding="EXPLICIT",
        explicit_paddings=[0, 0, 1, 0, 0, 2, 0, 0],
        lists=["dilations", "explicit_paddings"],
    )
    in_both_formats("Conv3D", volume, filter=reals(2, 2, 1, 2, 1), **strided3)
    in_both_formats("DepthwiseConv2dNative", image, filter=reals(2, 2, 2, 2), strides=[1] * 4, padding="VALID")
    backward = {"operand": "out_backprop", "lists": ["strides", "input_sizes"]}
    in_both_formats(
        "Conv2DBackpropInput", image, input_sizes=[1, 5, 4, 1], filter=reals(3, 2, 1, 2), **strided | backward
    )
    in_both_formats(
        "Conv3DBackpropInputV2", volume, input_sizes=[1, 2, 6, 2, 1], filter=reals(1, 3, 1, 1, 2), **strided3 | backward
    )
    pooled = {"lists": ["strides", "ksize"]}
    in_both_formats("MaxPool", image, ksize=[1, 2, 3, 1], **strided | pooled)
    in_both_formats("AvgPool", image, operand="value", ksize=[1, 2, 3, 1], **strided | pooled)
    in_both_formats("MaxPool3D", volume, ksize=[1, 1, 2, 2, 1], **strided3 | pooled)
    in_both_formats("AvgPool3D", volume, ksize=[1, 2, 2, 1, 1], **strided3 | pooled)
    in_both_formats("BiasAdd", image, operand="value", bias=floats(1, -1))
    in_both_formats("SpaceToDepth", reals(1, 2, 4, 2), block_size=2)
    in_both_formats("DepthToSpace", reals(1, 1, 2, 8), block_size=2)

    norm = {"scale": floats(2, 3), "offset": floats(1, -1), "mean": floats(0.5, 0), "variance": floats(4, 0.5)}
    for name in ["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"]:
        in_both_formats(name, image[:, :1], operand="x", is_training=False, epsilon=0.01, **norm)
    for share in [1.0, 0.25]:
        case(
            f"FusedBatchNormV3 in training, with the factor {share}",
            lambda x, share=share: [-y for y in op.FusedBatchNormV3(x=x, exponential_avg_factor=share, **norm)[:3]],
            image[:, :1],
        )

    raw("LRN", reals(1, 1, 2, 4), depth_radius=1, bias=2.0, alpha=0.5, beta=0.75)
    for places in ["", "align_corners", "half_pixel_centers"]:
        flags = {places: True} if places else {}
        for name in ["ResizeNearestNeighbor", "ResizeBilinear", "ResizeBicubic"]:
            raw(name, reals(1, 3, 4, 1), size=[5, 3], label=places, **flags)
            raw(name, reals(1, 1, 2, 1), size=[2, 1], label=f"of single pixels {places}", **flags)

        # For these sizes, the rounding of the scale to f32 picks another pixel than exact arithmetic does.
        old, new = {"": (26, 22), "align_corners": (14, 23), "half_pixel_centers": (26, 11)}[places]
        column = np.arange(old, dtype=np.int32).reshape(1, old, 1, 1)
        raw("ResizeNearestNeighbor", column, size=[new, 1], label=f"with a rounded scale {places}", **flags)

        def far_end(x, flags=flags):
            return op.ResizeBilinear(images=tf.tile(x, [1, 1, 2000, 1]), size=[1, 3001], **flags)[:, :, -4:]

        case(f"ResizeBilinear at the end of a long row {places}", far_end, floats([[[0], [1]]]))
    raw("SpaceToBatchND", reals(2, 3, 2, 1), block_shape=[2, 2], paddings=[[1, 0], [0, 2]])
    raw("BatchToSpaceND", reals(4, 2, 2), block_shape=[2], crops=[[0, 1]])
    labels = floats([0.5, 0.5, 0], [0, 0, 1])
    case(
        "SoftmaxCrossEntropyWithLogits",
        lambda x: [-y for y in op.SoftmaxCrossEntropyWithLogits(features=x, labels=labels)],
        reals(2, 3),
    )
    case(
        "SparseSoftmaxCrossEntropyWithLogits",
        lambda x: [-y for y in op.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=[2, 0])],
        reals(2, 3),
    )


def control_flow():
    def checked(x):
        with tf.control_dependencies([op.Assert(condition=True, data=["never"])]):
            return tf.identity(x)

    @tf.function
    def best(x):
        found = tf.math.top_k(x, 2)
        return found.indices, tf.split(found.values, 2)[1]

    def called_by_name(x):
        function = best.get_concrete_function(tf.TensorSpec([None]))
        function.add_to_graph()
        graph = tf.compat.v1.get_default_graph()
        return graph.create_op(function.name.decode(), [x], [tf.int32, tf.float32], name="call").outputs

    def running_sums(x, stop):
        def step(i, total, sums):
            return i + 1, total + items.read(i), sums.write(i, total)

        items = tf.TensorArray(tf.float32, tf.shape(x)[0]).unstack(x)
        start = (1, x[0], tf.TensorArray(tf.float32, tf.shape(x)[0], infer_shape=False))
        steps, total, sums = tf.while_loop(stop, step, start)
        return steps, total, sums.stack(), op.TensorListLength(input_handle=sums.flow)

    def fibonacci(count):
        numbers = tf.TensorArray(tf.int32, 6, element_shape=[]).write(0, 1).write(1, 1)
        step = lambda i, numbers: (i + 1, numbers.write(i, numbers.read(i - 1) + numbers.read(i - 2)))  # noqa: E731
        return tf.while_loop(lambda i, _: i < count, step, (2, numbers))[1].stack()

    def doubling(x):
        shapes = (tf.TensorShape([]), tf.TensorShape([None]))
        return tf.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, tf.concat([x, -x], 0)), (0, x), shapes)[1]

    case("a control input", checked, floats(1))
    case("PartitionedCall", best, floats(1, 5, 3))
    case("StatefulPartitionedCall", tf.function(checked), floats(1))
    case("a function as an op", called_by_name, floats(1, 5, 3))
    case("StatelessIf", lambda x: tf.cond(x[0] > 0, lambda: x * 2, lambda: -x), floats(1, 2))
    case("If", lambda x: tf.cond(x[0] > 0, lambda: x * 2, lambda: -checked(x)), floats(-1, 2))
    case("StatelessWhile", lambda x: tf.while_loop(lambda y: y[0] < 20, lambda y: [y * x], [x]), floats(3, 2))
    case("While", lambda x: tf.while_loop(lambda y: y[0] < 20, lambda y: [checked(y) * 2], [x]), floats(3, 2))
    case("a loop that counts", lambda x: running_sums(x, lambda i, *_: i < 3), reals(4, 2))
    case("a loop that looks at its data", lambda x: running_sums(x, lambda _, y, __: y[0] < 3), np.ones((4, 2), "f"))
    case("a loop that reads what it wrote", fibonacci, np.int32(5))
    case("a loop whose state grows", doubling, floats(1, 2))


def checks():
    def positive(x):
        return tf.debugging.assert_positive(x, message="not positive")

    def after(check, build):
        def run(x):
            with tf.control_dependencies([check(x)]):
                return build(x)

        return run

    def positive_only(label, build):
        case(label, build, floats(1, 2), stops=("not positive", floats(1, -2)))

    @tf.function
    def unawaited(x):
        positive(x)
        return x + 1

    def listed(x):
        def step(i, sums):
            positive(items.read(i))
            return i + 1, sums.write(i, items.read(i) * 2)

        items = tf.TensorArray(tf.float32, tf.size(x)).unstack(x)
        return tf.while_loop(lambda i, _: i < tf.size(x), step, (0, tf.TensorArray(tf.float32, tf.size(x))))[1].stack()

    def in_condition(x):
        return tf.while_loop(lambda i: after(lambda _: positive(x[i]), lambda _: i < 1)(x), lambda i: [i + 1], [0])

    def with_text(x):
        return tf.Assert(tf.reduce_all(x > 0), [tf.constant("not positive"), tf.strings.format("{}", x), x])

    positive_only("an assertion", after(positive, tf.identity))
    positive_only("an assertion before a constant", after(positive, lambda _: tf.identity(3.0)))
    positive_only("an assertion before sizes", after(positive, lambda x: tf.transpose(tf.ones([tf.size(x), 1]))))
    positive_only("an assertion before a shape", lambda x: tf.shape(after(positive, tf.identity)(x)))
    positive_only("an assertion in a group", after(lambda x: tf.group(positive(x), tf.no_op()), tf.identity))
    positive_only("an assertion before a print", after(after(positive, tf.print), tf.identity))
    positive_only("an assertion in a nested function", tf.function(lambda x: -unawaited(x)))
    positive_only("an assertion in a loop over a list", tf.function(listed))
    positive_only("an assertion in a loop's condition", in_condition)
    case("an assertion with computed text", after(with_text, tf.identity), floats(1), stops=("failed", floats(-1)))
    case("an assertion that nothing waits for", lambda x: [positive(x), -x][1], floats(-1))
    branch = tf.function(lambda x: tf.cond(x[0] > 0, lambda: unawaited(x), lambda: -x))
    case("an assertion in a branch", branch, floats(-1, -2), stops=("not positive", floats(1, -2)))
    for name in ["CheckNumerics", "CheckNumericsV2"]:
        finite = lambda x, name=name: getattr(op, name)(tensor=1 / x, message="hello")  # noqa: E731
        case(name, finite, floats(1, 2), stops=("hello", floats(1, 0)))
    case("CheckNumerics as a control input", after(finite, tf.identity), floats(1), stops=("hello", floats(0)))
    case("EnsureShape of a free size", lambda x: tf.ensure_shape(x, [2]), floats(1, 2), stops=("shape", floats(1)))


def bad_indices():
    table = floats([1, 2], [3, 4], [5, 6])
    rows = table[:2]
    vectors = {
        "GatherNd": lambda i, **policy: op.GatherNd(params=table, indices=i, **policy),
        "ScatterNd": lambda i, **policy: op.ScatterNd(indices=i, updates=rows, shape=[3, 2], **policy),
    }
    for name, build in vectors.items():
        for bad in [-1, 3]:
            ignoring = lambda i, build=build: build(i, bad_indices_policy="IGNORE")  # noqa: E731
            case(f"{name} that ignores {bad}", ignoring, ints([bad], [1]))
    for name, build in {
        **vectors,
        "GatherV2": lambda i: tf.gather(table, i),
        "GatherV2 in a batch": lambda i: tf.gather(rows, i, batch_dims=1),
        "TensorScatterUpdate": lambda i: tf.tensor_scatter_nd_update(table, i, rows),
        "TensorScatterAdd": lambda i: tf.tensor_scatter_nd_add(table, i, rows),
        "ReverseSequence": lambda i: tf.reverse_sequence(rows, i[:, 0], 1),
        "Pad": lambda i: tf.pad(table[0], tf.transpose(i)),
        "TensorListSetItem": lambda i: tf.TensorArray(tf.float32, 2).write(i[0, 0], table[0]).stack(),
        "TensorListGetItem": lambda i: tf.TensorArray(tf.float32, 3).unstack(table).read(i[0, 0]),
    }.items():
        case(f"{name} with a negative index", build, ints([0], [1]), stops=("cannot be negative", ints([-1], [1])))
    case("GatherV2 past the end", lambda i: tf.gather(table, i), ints(2), stops=("out of range", ints(3)))
    labelled = lambda i: op.SparseSoftmaxCrossEntropyWithLogits(features=rows, labels=i)[0]  # noqa: E731
    case("a negative label", labelled, ints(0, 1), stops=("out of range", ints(0, -1)))


def special():
    shapes, points = floats(0.5, 1, 12), floats(0.25, 3, 9)
    raw("Erfinv", floats(-0.9, 0.2, 0.7))
    for name in ["Lgamma", "Digamma"]:
        raw(name, floats(-1.25, 0.5, 7))
    raw("Polygamma", floats(0, 1, 3), points)
    for name in ["Igamma", "Igammac"]:
        raw(name, shapes, points)
    raw("Betainc", shapes, points, floats(0.1, 0.5, 0.7))


def traced(build, inputs):
    """The first axis of each placeholder is free."""
    with tf.Graph().as_default() as graph:
        shapes = [[None, *value.shape[1:]] if value.ndim else [] for value in inputs]
        feeds = {
            tf.compat.v1.placeholder(value.dtype, shape, f"x{i}"): value
            for i, (value, shape) in enumerate(zip(inputs, shapes, strict=True))
        }
        return graph, feeds, tf.nest.flatten(build(*feeds))


def without_notes(graph):
    """Leaves out most of what only TensorFlow's own passes read, which would double the size."""
    for function in graph.library.function:
        function.ClearField("arg_attr")
        for node in function.node_def:
            node.attr.pop("_output_shapes", None)
    return graph


def stop_of(graph, placeholders, results, message, *inputs):
    feeds = dict(zip(placeholders, inputs, strict=True))
    with tf.compat.v1.Session(graph=graph) as session, pytest.raises(tf.errors.InvalidArgumentError):
        session.run(results, feeds)
    return {"message": message, "feeds": {x.op.name: described(value) for x, value in feeds.items()}}


def record(label, build, inputs, reference, stops):
    graph, feeds, results = traced(build, inputs)
    runnable, runnable_feeds, runnable_results = traced(reference or build, inputs)
    with tf.compat.v1.Session(graph=runnable) as session:
        values = session.run(runnable_results, runnable_feeds)
    return {
        "label": label,
        "feeds": {placeholder.op.name: described(value) for placeholder, value in feeds.items()},
        "results": {y.name.removesuffix(":0"): described(value) for y, value in zip(results, values, strict=True)},
        **({"stop": stop_of(graph, feeds, results, *stops)} if stops else {}),
        "graph": text_format.MessageToString(
            without_notes(graph.as_graph_def()), as_one_line=True, use_short_repeated_primitives=True
        ).replace('"', "'"),
    }


def frozen(model, **settings):
    function = tf.function(lambda x: model(x)).get_concrete_function(
        tf.TensorSpec(model.input_shape, model.inputs[0].dtype, "x")
    )
    return convert_variables_to_constants_v2(function, **settings).graph


def tiny_model():
    layers = tf.keras.layers
    tf.keras.utils.set_random_seed(1)
    stack = [layers.Conv2D(2, 3), layers.BatchNormalization(), layers.ReLU(), layers.Reshape((4, 8)), layers.LSTM(3)]
    return tf.keras.Sequential([tf.keras.Input((6, 6, 1)), *stack])


if __name__ == "__main__":
    groups = [elementwise, reductions_and_products, tensors, layers, control_flow, checks, bad_indices, special]
    for add_cases in groups:
        add_cases()
    write_records(FOLDER / "graphs.jsonl", [record(label, *parts) for label, parts in CASES.items()])
    tf.io.write_graph(frozen(tiny_model(), lower_control_flow=False), str(FOLDER), "keras.pb", as_text=False)
