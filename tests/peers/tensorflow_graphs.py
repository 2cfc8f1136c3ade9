"""Small graphs for each TensorFlow op that dodiff maps. Run as a program, it records them with TensorFlow's results."""

import inspect

import numpy as np
import tensorflow as tf
from records import write_records
from tensorflow_recording import FOLDER, frozen, record

op = tf.raw_ops
CASES = {}


def case(label, build, *inputs, reference=None, stops=None, gradient=False):
    """`reference` gives the results of a graph that TensorFlow cannot run on a CPU.

    `stops` is a part of dodiff's message, and then other inputs, for which TensorFlow fails.
    With `gradient`, those of the first result's sum of squares are recorded too.
    """
    assert label not in CASES
    CASES[label] = (build, [np.asarray(value) for value in inputs], reference, stops, gradient)


def reals(*shape, low=-2.0, high=2.0):
    generator = np.random.default_rng([len(CASES), *shape])
    return generator.uniform(low, high, shape).round(1).astype(np.float32)


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int32)


def applying(name, **others):
    """The op's first parameters are the arguments; `others` are constants and attributes."""
    function = getattr(op, name)
    parameters = inspect.signature(function).parameters
    return lambda *x: function(**dict(zip(parameters, x, strict=False)), **others)


def raw(name, *inputs, label="", stops=None, gradient=False, **others):
    case(f"{name} {label}".strip(), applying(name, **others), *inputs, stops=stops, gradient=gradient)


def called(name, *inputs, label="", then=tf.identity, gradient=False, **others):
    """For an op with several results, which a function refers to by their names."""
    build = applying(name, **others)
    function = tf.function(lambda *x: [then(y) for y in build(*x)], autograph=False)
    case(f"{name} {label}".strip(), function, *inputs, gradient=gradient)


def of_2015(build):
    """For an op that only a graph of an early version may hold."""

    def in_early_graph(*x):
        tf.import_graph_def(tf.compat.v1.GraphDef(versions={"producer": 6}))
        return build(*x)

    return in_early_graph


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


def arithmetic():
    raw("TruncateDiv", floats(7, -7), floats(2, 2))
    raw("TruncateDiv", ints(7, -7), ints(2, 2), label="of integers")
    for name in ["Xdivy", "Xlog1py"]:
        raw(name, floats(0, 0, 2), floats(0, -1, 4))
    raw("ApproximateEqual", floats(1, 1), floats(1.05, 1.2), tolerance=0.1)
    raw("EuclideanNorm", reals(2, 3), axis=[1], gradient=True)
    raw("Zeta", floats(1.25, 2, 3.5, 30), floats(1, 0.25, 40, 1.5), gradient=True)
    raw("Zeta", floats(2, 3), floats(-1.5, -0.25), label="below 0")
    case("Zeta at its poles", lambda s, q: 1 / op.Zeta(x=s, q=q), floats(1, 2, 2), floats(1, 0, -3))
    case(
        "Zeta where undefined", lambda s, q: tf.math.is_nan(op.Zeta(x=s, q=q)), floats(0.5, 3, 2.5), floats(1, 0, -0.5)
    )
    case("AccumulateNV2", lambda x: op.AccumulateNV2(inputs=[x, x, -x], shape=[2]), floats(1, 2))


def bits():
    for name in ["LeftShift", "RightShift"]:
        raw(name, np.int8([-7, 5, 5, 1, -8]), np.int8([1, 2, -1, 8, 40]))
    raw("PopulationCount", ints(0, 7, -1))
    raw("Bitcast", np.float16([1.5, -2]), type=tf.int16)
    raw("Bitcast", floats(1.1, -2), type=tf.int8, label="to a narrower type")
    raw("Bitcast", np.int16([[-5, 16320], [7, -16000]]), type=tf.float32, label="to a wider type")
    case(
        "Bitcast of another width",
        lambda x: op.Bitcast(input=x, type=tf.int16),
        np.int8([1, 2]),
        stops=("equally many", np.int8([1])),
    )


def linear_algebra():
    square = reals(2, 3, 3) + 4 * np.eye(3, dtype="f")[[1, 2, 0]]
    tall, sides = floats([3, 1], [-1, 2], [0.5, 1]), reals(2, 3, 2)
    lower = floats([4, 9, 9], [1, 3, 9], [0.5, -1, 6])
    raw("SparseMatMul", tall, tall, transpose_a=True, b_is_sparse=True)
    raw("Cross", reals(2, 3), reals(1, 2, 3)[0], gradient=True)
    raw("MatrixDeterminant", square, gradient=True)
    called("LogMatrixDeterminant", np.stack([square[0], square[1, ::-1], -square[0]]))
    for adjoint in [False, True]:
        flags = {"adjoint": adjoint, "label": f"adjoint {adjoint}", "gradient": True}
        raw("MatrixInverse", square, stops=("not invertible", np.ones((1, 3, 3), "f")), **flags)
        raw("MatrixSolve", square, sides, **flags)
        raw("MatrixTriangularSolve", lower, sides, lower=not adjoint, **flags)
    for fast in [False, True]:
        raw("MatrixSolveLs", tall, sides[0], l2_regularizer=np.float64(2), fast=fast, label=f"fast {fast}")
    raw("MatrixSolveLs", tall.T, tall[:2], l2_regularizer=np.float64(0), label="with few equations", gradient=True)
    raw("Cholesky", lower, gradient=True)
    called("Lu", square, output_idx_type=tf.int64)
    called("SelfAdjointEigV2", lower, then=tf.abs, gradient=True)
    case("SelfAdjointEigV2 without vectors", lambda x: op.SelfAdjointEigV2(input=x, compute_v=False)[0], lower)
    case("Svd without vectors", lambda x: op.Svd(input=x, compute_uv=False)[0], tall[None], gradient=True)
    for label, matrix in {"tall": tall, "wide": tall.T}.items():
        for full in [False, True]:
            called("Qr", matrix, full_matrices=full, label=f"{label}, full {full}")
            called("Svd", matrix, full_matrices=full, label=f"{label}, full {full}", then=tf.abs)
    case("Qr of a batch", lambda x: op.Qr(input=x)[1][:, 0], square, gradient=True)
    called("Qr", floats([-1, 2], [0, 4], [0, 0]), label="with nothing to clear")


def diagonals():
    wide = reals(2, 3, 4)
    raw("Diag", reals(2, 2), gradient=True)
    raw("DiagPart", reals(2, 1, 2, 1))
    raw("MatrixDiag", reals(2, 2))
    raw("MatrixDiagPart", wide, gradient=True)
    raw("MatrixSetDiag", wide, reals(2, 3), gradient=True)
    free = {"num_rows": -1, "num_cols": -1, "padding_value": 9.0}
    raw("MatrixDiagV3", reals(1, 2), k=-1, label="of one diagonal", gradient=True, **free)
    raw("MatrixDiagV3", reals(2), k=1, label="with given rows", **free | {"num_rows": 2})
    raw("MatrixDiagPartV3", wide, k=2, padding_value=0.0, label="of one diagonal")
    for align in ["", "RIGHT_LEFT", "LEFT_RIGHT", "RIGHT_RIGHT"]:
        version, band = ("V3", {"align": align}) if align else ("V2", {})
        band["k"] = [-1, 2]
        raw(f"MatrixDiag{version}", reals(1, 4, 3), label=align, **free | band)
        raw(f"MatrixDiagPart{version}", wide[0], padding_value=9.0, label=align, **band)
        replace = applying(f"MatrixSetDiag{version}", **band)
        case(f"MatrixSetDiag{version} {align}".strip(), lambda x, replace=replace: replace(wide, x), reals(2, 4, 3))
    raw("MatrixBandPart", wide, np.int32(0), np.int32(1), label="with fed bounds")


def segments():
    rows = reals(4, 2)
    for kind in ["Sum", "Prod", "Max", "Min", "Mean"]:
        raw(f"Segment{kind}", rows, ints(0, 0, 2, 2), gradient=True)
    for kind in ["Sum", "Prod", "Max", "Min"]:
        too_large = ("below the number", rows, ints(0, 0, 0, 3))
        raw(f"UnsortedSegment{kind}", np.float16(rows), ints(2, -1, 0, 2), num_segments=3, label="of halves")
        raw(f"UnsortedSegment{kind}", rows, ints(1, 2, 0, 2), num_segments=3, gradient=True, stops=too_large)
    for kind in ["Sum", "Mean", "SqrtN"]:
        raw(f"SparseSegment{kind}", rows, ints(3, 1, 1), ints(0, 0, 2), gradient=True)
        raw(f"SparseSegment{kind}WithNumSegments", rows, ints(3, 1, 1), ints(0, 0, 2), num_segments=4)
    raw("DynamicPartition", rows, ints(2, 0, 2, 2), num_partitions=3, gradient=True)
    for name in ["DynamicStitch", "ParallelDynamicStitch"]:
        stitch = lambda x, name=name: getattr(op, name)(indices=[[4, 0, 1, 3], 2], data=[x, -x[0]])  # noqa: E731
        case(name, stitch, rows, gradient=True)
    raw("Bincount", ints(1, 7, 1, 0), size=3, weights=ints(), stops=("negative", ints(-1)))
    raw("Bincount", ints(1, 2, 1), np.int32(4), floats(1, 2, 4), label="with weights")
    for binary in [False, True]:
        raw("DenseBincount", ints([1, 1], [0, 5]), size=2, weights=floats(), binary_output=binary, label=f"{binary}")
    raw("HistogramFixedWidth", floats(-9, 0, 1, 1.5, 4, 9), value_range=[0.0, 4.0], nbins=4)


def sparse():
    places, elements, sizes = np.int64([[0, 1], [2, 0], [2, 1]]), floats(1, 2, 3), np.int64([4, 2])
    raw("SparseToDense", places, sizes, elements, default_value=9.0, gradient=True)
    raw("SparseToDense", ints(0, 2), output_shape=[4], sparse_values=1, default_value=0, label="of a vector")
    raw("SparseTensorDenseAdd", places, elements, sizes, reals(4, 2), gradient=True)
    raw("SparseTensorDenseMatMul", places, elements, sizes, reals(2, 3), gradient=True)
    adjoints = {"adjoint_a": True, "adjoint_b": True}
    raw("SparseTensorDenseMatMul", places, elements, sizes, reals(1, 4), label="of transposes", **adjoints)
    called("SparseReshape", places, sizes, np.int64([2, -1, 2]))
    called("SparseFillEmptyRows", places[::-1], elements, sizes, np.float32(9))
    raw("UnravelIndex", ints(5, 22), ints(4, 3, 2))
    called("RaggedRange", ints(2, 5, 8), ints(7, 5, 1), ints(2, 1, -3))
    called("RaggedRange", np.float32(0), floats(1, -1, 0.6), np.float32(0.5), label="of floats")


def ordering():
    scores = floats([1, 3, 2], [2, 2, 2], [1, 2, 3], [3, 1, 2])
    case("TopK", of_2015(applying("TopK", k=2)), scores, reference=applying("TopKV2", k=2))
    for name in ["InTopK", "InTopKV2"]:
        raw(name, scores, ints(2, 2, 5, 1), k=2)
    for reverse in [False, True]:
        raw("NthElement", scores[[0, 3]], np.int32(0), reverse=reverse, label=f"reverse {reverse}", gradient=True)
    for name in ["LowerBound", "UpperBound"]:
        raw(name, floats([1, 2, 2, 5], [0, 0, 1, 1]), floats([2, 9, 2], [1, -1, 0.5]))
    raw("Bucketize", scores, boundaries=[1.5, 2])
    for name in ["Unique", "UniqueWithCounts"]:
        called(name, ints(4, 1, 4, 2, 1))
        called(f"{name}V2", floats([1, 0, 1], [2, 2, 2]), axis=[1], out_idx=tf.int64)
    case("Unique with NaN", lambda x: op.Unique(x=tf.sqrt(x))[1], floats(-1, 4, -1, 4))
    called("ListDiff", floats(1, 5, 2, 5), floats(2, 7))
    case(
        "ListDiff as a permutation",
        lambda x: tf.transpose(x, tf.concat([op.ListDiff(x=[0, 1], y=[0])[0], [0]], 0)),
        scores,
    )
    raw("InvertPermutation", ints(2, 0, 1))


def rearranging():
    cube = reals(2, 3, 2)
    for name in ["DeepCopy", "GuaranteeConst"]:
        raw(name, floats(1))
    case("Print", lambda x: op.Print(input=x, data=["", x], first_n=0), floats(1))
    raw("ConjugateTranspose", cube, perm=[2, 0, 1])
    raw("Reshape", np.zeros((3, 2, 0), "f"), shape=[2, 0, -1], label="beside a size of 0")
    raw("Empty", ints(2, 1), dtype=tf.uint8, init=True)
    raw("LinSpace", np.float32(1), np.float32(2), np.int32(3))
    raw("BroadcastArgs", ints(2, 1, 3), ints(4, 1), stops=("do not broadcast", ints(2), ints(3)))
    case("ParallelConcat", lambda x: tf.parallel_stack([x[0], -x[1]]), cube)
    raw("Reverse", cube, dims=[True, False, True])
    raw("Roll", cube, ints(-1, 5, 2), axis=[1, 0, -2], gradient=True)
    raw("GatherV2", cube, ints([[1], [0]], [[1], [1]]), axis=2, batch_dims=1, label="along a later axis")
    for name in ["TensorScatterSub", "TensorScatterMax", "TensorScatterMin", "ScatterNdNonAliasingAdd"]:
        raw(name, floats(1, 2, 3), ints([1], [1], [0]), floats(5, -1, 0), gradient=True)
    bounds = {"begin": [0, 1], "end": [0, 3], "strides": [-1, 1], "begin_mask": 1, "end_mask": 1}
    raw("TensorStridedSliceUpdate", cube, value=reals(2, 2, 2), **bounds)
    raw("SpaceToBatch", reals(1, 3, 2, 1), paddings=[[1, 0], [0, 0]], block_size=2)
    raw("BatchToSpace", reals(4, 1, 2, 1), crops=[[0, 0], [1, 0]], block_size=2)
    for label, blocks in {"without channels": [1, 2, 2], "with several axes of channels": [2]}.items():
        margins = [[0, 0]] * len(blocks)
        raw("SpaceToBatchND", reals(1, 2, 2, 2), block_shape=blocks, paddings=margins, label=label)
        raw("BatchToSpaceND", reals(4, 1, 2, 1), block_shape=blocks, crops=margins, label=label)


def windows():
    image, kernel = reals(2, 3, 4, 2), reals(2, 2, 2, 1)
    strided = {"strides": [1, 2, 1, 1], "padding": "SAME"}
    unread = applying("FusedBatchNormV3", scale=floats(2, 3), offset=floats(1, -1), mean=floats(), variance=floats())
    case("FusedBatchNormV3 whose statistics no node reads", lambda x: unread(x)[:3], image[:1, :1])
    raw("BiasAddV1", image[0], floats(1, 2))
    raw("MaxPoolV2", image, ksize=[1, 2, 2, 1], **strided)
    raw("MaxPool", reals(1, 1, 2, 4), ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID", label="of channels")
    for whole in [False, True]:
        called(
            "MaxPoolWithArgmax", image, ksize=[1, 2, 2, 1], include_batch_in_index=whole, label=f"{whole}", **strided
        )
    raw("Dilation2D", image[:1], filter=reals(2, 2, 2), rates=[1, 1, 2, 1], **strided)
    raw("ExtractImagePatches", image[:1], ksizes=[1, 2, 2, 1], rates=[1, 1, 2, 1], **strided)
    raw(
        "FusedPadConv2D", image[:1], paddings=[[0, 0], [1, 0], [0, 1], [0, 0]], filter=kernel, mode="REFLECT", **strided
    )
    resized = {"size": [4, 3], "paddings": [[0, 0], [1, 0], [0, 1], [0, 0]], "resize_align_corners": True}
    raw("FusedResizeAndPadConv2D", image[:1], filter=kernel, mode="SYMMETRIC", **resized, **strided)
    backward = applying("DepthwiseConv2dNativeBackpropInput", **strided)
    filters = reals(2, 2, 2, 2)
    case("DepthwiseConv2dNativeBackpropInput", lambda y: backward([1, 3, 2, 2], filters, y), reals(1, 2, 2, 4))
    norm = {"m": floats(0.5, 0), "v": floats(4, 0.5), "beta": floats(1, -1), "gamma": floats(2, 3)}
    for scales in [False, True]:
        name = "BatchNormWithGlobalNormalization"
        build = applying(name, variance_epsilon=0.1, scale_after_normalization=scales, **norm)
        case(f"{name}, scaled {scales}", of_2015(build), image[:1, :1])


def images():
    image, colours = reals(2, 4, 5, 1), reals(1, 2, 2, 3, low=0, high=1)
    for corners in [False, True]:
        raw("ResizeArea", image[:1], size=[7, 2], align_corners=corners, label=f"corners {corners}")
    moved = {"size": [6, 2], "scale": [1.6, 0.45], "translation": [0.9, 0.0]}
    for kernel in ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]:
        raw("ScaleAndTranslate", image[:1], kernel_type=kernel, label=kernel, gradient=kernel == "triangle", **moved)
    raw("ScaleAndTranslate", image[:1], antialias=False, label="without antialiasing", **moved)
    boxes = floats([0.1, 0.2, 0.8, 0.9], [0.9, -0.2, 0.3, 0.7])
    for method in ["bilinear", "nearest"]:
        crop = {"method": method, "extrapolation_value": 9, "label": method}
        raw("CropAndResize", image, boxes, ints(1, 0), ints(2, 3), gradient=method == "bilinear", **crop)
    raw("CropAndResize", image, boxes, ints(1, 1), crop_size=[1, 1], label="to one pixel")
    edges = floats(*([top, 0.5, 1, 0.5] for top in np.arange(0.01, 0.2, 0.01)))
    at_edge = applying("CropAndResize", box_ind=[0] * len(edges), crop_size=[8, 1], extrapolation_value=9)
    case("CropAndResize at the rounded edge", lambda x, boxes: at_edge(x, boxes)[:, -1] > 8, image, edges)
    turn = {"transforms": floats([0.9, 0.7, -2.2, -0.8, 1.1, 1.37, 0.01, 0.02]), "output_shape": [3, 4]}
    raw("ImageProjectiveTransformV2", image, interpolation="NEAREST", **turn)
    for mode in ["CONSTANT", "NEAREST", "REFLECT", "WRAP"]:
        filled = {"fill_mode": mode, "fill_value": 3.0, "label": mode}
        raw("ImageProjectiveTransformV3", image[:1] + 5, interpolation="BILINEAR", **filled, **turn)
    raw("RGBToHSV", colours)
    raw("HSVToRGB", floats([0.3, 0.5, 0.8], [1.3, 0.5, 0.5], [-0.2, 1, 1]))
    raw("AdjustHue", colours - 0.8, delta=-0.3)
    raw("AdjustSaturation", colours, scale=1.5)
    raw("AdjustContrastv2", colours, contrast_factor=2.0)


def detection():
    boxes = floats([0, 0, 1, 1], [0, 0.1, 1, 1.1], [1, 1.4, 0, 0.4], [0, 5, 1, 6], [0, 5.1, 1, 6.1])
    scores = floats(0.9, 0.75, 0.6, 0.95, 0.2)
    limits = {"max_output_size": 4, "iou_threshold": 0.5}
    for name in ["NonMaxSuppression", "NonMaxSuppressionV2"]:
        raw(name, boxes, scores, **limits)
    limits["score_threshold"] = 0.7
    raw("NonMaxSuppressionV3", np.float16(boxes), np.float16(scores), **limits)
    called("NonMaxSuppressionV4", boxes, scores, pad_to_max_output_size=True, **limits)
    called("NonMaxSuppressionV5", boxes, scores, soft_nms_sigma=0.0, **limits)
    soft = limits | {"score_threshold": 0.15, "soft_nms_sigma": 0.5, "max_output_size": 6}
    called("NonMaxSuppressionV5", boxes, scores, label="soft", pad_to_max_output_size=True, **soft)
    called("NonMaxSuppressionV5", boxes[:0], scores[:0], label="of no boxes", **soft)
    overlaps = {"max_output_size": 4, "overlap_threshold": 0.6, "score_threshold": 0.3}
    raw("NonMaxSuppressionWithOverlaps", reals(5, 5, low=0, high=1), scores, **overlaps)
    classes = np.stack([np.stack([scores, scores[::-1] - 0.01], 1), np.stack([scores / 2, scores / 3], 1)])
    combined = {"max_output_size_per_class": 2, "max_total_size": 5, "iou_threshold": 0.5, "score_threshold": 0.31}
    shared = np.stack([boxes, boxes / 2])[:, :, None]
    called("CombinedNonMaxSuppression", shared, classes, **combined)
    apart = {"label": "by class", "pad_per_class": True, "clip_boxes": False}
    called("CombinedNonMaxSuppression", np.concatenate([shared, shared + 1], 2), classes, **apart, **combined)
    outlines = floats([[0, 0, 0.7, 0.7], [0.4, -0.5, 1.5, 1], [1, 1, 0, 0]])
    raw("DrawBoundingBoxes", np.zeros((1, 4, 4, 3), "f"), outlines)
    for label, colours in {"": floats([2, 0, 0, 0], [3, 0, 0, 0]), "without colours": np.zeros((0, 4), "f")}.items():
        raw("DrawBoundingBoxesV2", np.zeros((1, 4, 4, 1), "f"), outlines, colours, label=label)


def quantization():
    x = floats([-7, -0.33, 0.02], [0.41, 1.26, 7])
    raw("FakeQuantWithMinMaxArgs", x, gradient=True)
    raw("FakeQuantWithMinMaxArgs", x, min=0.5, max=2, num_bits=3, narrow_range=True, label="narrow")
    raw("FakeQuantWithMinMaxVars", x, np.float32(-1), np.float32(2), num_bits=4, gradient=True)
    raw("FakeQuantWithMinMaxVarsPerChannel", x, floats(-1, 0, -3), floats(1, 0, -1), gradient=True)
    given = {"input_min": -1.0, "input_max": 2.0, "num_bits": 4, "gradient": True}
    raw("QuantizeAndDequantizeV2", x, **given)
    raw("QuantizeAndDequantizeV2", x, signed_input=False, range_given=True, round_mode="HALF_UP", label="up", **given)
    raw("QuantizeAndDequantizeV3", x, narrow_range=True, **given)
    raw("QuantizeAndDequantizeV4", x, range_given=True, **given)
    raw("QuantizeAndDequantizeV4", x, input_min=[0.0] * 2, input_max=[0.0] * 2, axis=0, label="by row")
    for mode in ["MIN_COMBINED", "MIN_FIRST", "SCALED"]:
        for dtype, levels in {tf.quint8: [0, 7, 255], tf.qint8: [-128, 7, 127]}.items():
            stored = lambda dtype=dtype, levels=levels: tf.constant(np.array(levels, dtype.as_numpy_dtype))  # noqa: E731
            restore = applying("Dequantize", min_range=-1.3, max_range=2.0, mode=mode)
            case(f"Dequantize {mode} of {dtype.name}", lambda stored=stored, restore=restore: restore(stored()))


def recurrent():
    x, state = reals(3, 2, 1), reals(2, 2)
    weights = {"w": reals(3, 8), "b": reals(8), "wci": floats(1, -1), "wcf": floats(0.5, 2), "wco": floats(-2, 1)}
    called("LSTMBlockCell", x[0], state, -state, cell_clip=0.5, use_peephole=True, **weights)
    called("BlockLSTM", np.int64(3), x, state, -state, forget_bias=2, cell_clip=-1, **weights)
    for name in ["BlockLSTM", "BlockLSTMV2"]:
        build = applying(name, cs_prev=state, h_prev=-state, use_peephole=True, cell_clip=-1, **weights)
        hidden = tf.function(lambda x, build=build: build(np.int64(2), x)[6], autograph=False)
        # TensorFlow differentiates the second version as if its gates had the order of the first.
        case(f"{name} of the first steps", hidden, x, gradient=name == "BlockLSTM")
    called("GRUBlockCell", x[0], state, w_ru=reals(3, 4), w_c=reals(3, 2), b_ru=reals(4), b_c=reals(2))
    logits = np.eye(3, dtype="f")[[[0, 2], [0, 1], [2, 1], [0, 0]]]
    called("CTCGreedyDecoder", logits, ints(4, 3), merge_repeated=True)
    called("CTCGreedyDecoder", logits, ints(4, 3), blank_index=0, label="with repeats")


def random():
    def has_moments(label, draw, mean, deviation):
        def build():
            draws = tf.cast(draw(), tf.float32)
            return tf.abs([tf.reduce_mean(draws) - mean, tf.math.reduce_std(draws) - deviation]) < 0.05

        case(label, build)

    has_moments("RandomUniform", lambda: op.RandomUniform(shape=[20000], dtype=tf.float32), 0.5, 12**-0.5)
    has_moments("RandomStandardNormal", lambda: op.RandomStandardNormal(shape=[20000], dtype=tf.float32), 0, 1)
    has_moments("TruncatedNormal", lambda: op.TruncatedNormal(shape=[20000], dtype=tf.float32), 0, 0.88)
    has_moments("RandomUniformInt", lambda: op.RandomUniformInt(shape=[20000], minval=3, maxval=5), 3.5, 0.5)
    has_moments("Multinomial", lambda: op.Multinomial(logits=[[0, np.log(4, dtype="f")]], num_samples=20000), 0.8, 0.4)
    has_moments("RandomShuffle", lambda: op.RandomShuffle(value=tf.range(20000))[:10000] // 10000, 0.5, 0.5)
    has_moments("RandomGamma", lambda: op.RandomGamma(shape=[2000], alpha=[4.0]) / 4, 1, 0.5)
    has_moments("RandomPoissonV2", lambda: op.RandomPoissonV2(shape=[2000], rate=[0.25]), 0.25, 0.5)


def tiny_model():
    layers = tf.keras.layers
    tf.keras.utils.set_random_seed(1)
    stack = [layers.Conv2D(2, 3), layers.BatchNormalization(), layers.ReLU(), layers.Reshape((4, 8)), layers.LSTM(3)]
    return tf.keras.Sequential([tf.keras.Input((6, 6, 1)), *stack])


if __name__ == "__main__":
    groups = [elementwise, reductions_and_products, tensors, layers, control_flow, checks, bad_indices, special]
    groups += [arithmetic, bits, linear_algebra, diagonals, segments, sparse, ordering, rearranging, windows, images]
    groups += [detection, quantization, recurrent, random]
    for add_cases in groups:
        add_cases()
    write_records(FOLDER / "graphs.jsonl", [record(label, *parts) for label, parts in CASES.items()])
    tf.io.write_graph(frozen(tiny_model(), lower_control_flow=False), str(FOLDER), "keras.pb", as_text=False)
