"""Small graphs with frames and lists. Run as a program, it records them with TensorFlow's results."""

import contextlib

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from records import described, write_records
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow_graphs import floats, ints
from tensorflow_recording import FOLDER, stop_of, traced

v1 = tf.compat.v1
op = tf.raw_ops
RECORDS = []
ROWS = floats([0.5, -1], [1.5, 0.2], [-0.7, 0.9])


@contextlib.contextmanager
def first_version():
    v1.disable_control_flow_v2()
    yield
    v1.enable_control_flow_v2()


def gradient_of(build, inputs):
    graph, feeds, results = traced(build, inputs)
    with graph.as_default(), v1.Session() as session:
        x = next(iter(feeds))
        (gradient,) = tf.gradients(results[0], x, unconnected_gradients="zero")
        return described(session.run(tf.convert_to_tensor(gradient), feeds))


def case(label, build, *inputs, form=None, stops=None, gradient=False, rewrite=None, lower=False):
    """`form` is the op that the graph's loops must become. `rewrite` edits the graph that is recorded."""
    inputs = [np.asarray(value) for value in inputs]
    graph, feeds, results = (lowered if lower else traced)(build, inputs)
    written = graph.as_graph_def()
    if rewrite:
        rewrite(written)
    with v1.Session(graph=graph) as session:
        values = session.run(results, feeds)
    for node in written.node:
        for name in [name for name in node.attr if name.startswith("_") or name in ("T", "parallel_iterations")]:
            del node.attr[name]
    text = text_format.MessageToString(written, as_one_line=True, use_short_repeated_primitives=True)
    names = [y.name.removesuffix(":0") for y in results]
    RECORDS.append(
        {
            "label": label,
            "feeds": {placeholder.op.name: described(value) for placeholder, value in feeds.items()},
            "results": {name: described(value) for name, value in zip(names, values, strict=True)},
            **({"stop": stop_of(graph, feeds, results, *stops)} if stops else {}),
            **({"form": form} if form else {}),
            **({"gradient": {"of": names[0], **gradient_of(build, inputs)}} if gradient else {}),
            "graph": text.replace('"', "'"),
        }
    )


def lowered(build, inputs):
    """As `traced`, but frozen with the default settings of TensorFlow 2."""
    specs = [tf.TensorSpec([None, *x.shape[1:]] if x.ndim else [], x.dtype, f"x{i}") for i, x in enumerate(inputs)]
    frozen = convert_variables_to_constants_v2(tf.function(build, autograph=False).get_concrete_function(*specs))
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(frozen.graph.as_graph_def(), name="")
    feeds = {graph.get_tensor_by_name(f"x{i}:0"): value for i, value in enumerate(inputs)}
    return graph, feeds, [graph.get_tensor_by_name(y.name) for y in frozen.outputs]


def as_references(graph):
    for node in graph.node:
        if node.op in ("Switch", "Merge", "Enter", "Exit", "NextIteration"):
            node.op = "Ref" + node.op


def as_version(suffix):
    """Before V3, an array had no flow of its own, so a constant was the first one."""

    def rewrite(graph):
        flows = {f"{node.name}:1" for node in graph.node if node.op == "TensorArrayV3"}
        for node in graph.node:
            if node.op.startswith("TensorArray"):
                node.op = node.op.removesuffix("V3") + suffix
            node.input[:] = ["first_flow" if name in flows else name for name in node.input]
        graph.node.add(name="first_flow", op="Const").attr["value"].tensor.CopyFrom(tf.make_tensor_proto(0.0))

    return rewrite


def as_pack_and_unpack(graph):
    as_version("")(graph)
    for node in graph.node:
        if node.op in ("TensorArrayGather", "TensorArrayScatter"):
            node.op = "TensorArrayPack" if node.op == "TensorArrayGather" else "TensorArrayUnpack"
            del node.input[1]


def two_results(x):
    def shared():
        y = tf.tanh(x)
        return y * x, y + 1

    return tf.cond(x[0] > 0, shared, lambda: (-x, tf.constant([7.0])))


def in_a_row(x):
    holds = x[0] > 0
    y = tf.cond(holds, lambda: x * x, lambda: -x)
    return tf.cond(holds, lambda: tf.cond(holds, lambda: y * x, lambda: y), lambda: y + 1)


def nested(x):
    def inner(y):
        return tf.while_loop(lambda z: tf.reduce_sum(z) < 2 * tf.reduce_sum(y), lambda z: [z * 1.3 + x], [y])[0]

    def step(i, y):
        return i + 1, tf.cond(i % 2 < 1, lambda: inner(y), lambda: y * x)

    return tf.while_loop(lambda i, _: i < 3, step, (0, x))[1]


def asserting(x):
    def step(i, y):
        with tf.control_dependencies([v1.assert_positive(y, message="not positive")]):
            return i + 1, y - 1

    return tf.while_loop(lambda i, _: i < 2, step, (0, x))[1]


def recurrent(x, lengths):
    """What dynamic_rnn builds for sequences of different lengths."""
    steps, weights = tf.shape(x)[1], tf.constant(ROWS[:2])
    rows = tf.TensorArray(tf.float32, steps).unstack(tf.transpose(x, [1, 0, 2]))
    zeros = tf.zeros([tf.shape(x)[0], 2])

    def step(time, outputs, state):
        new = tf.tanh(rows.read(time) + state @ weights)
        is_over = time >= lengths
        return time + 1, outputs.write(time, v1.where(is_over, zeros, new)), v1.where(is_over, state, new)

    bound = tf.minimum(steps, tf.maximum(1, tf.reduce_max(lengths)))
    start = (0, tf.TensorArray(tf.float32, steps, element_shape=[None, 2]), zeros)
    _, outputs, state = tf.while_loop(lambda time, *_: time < bound, step, start, maximum_iterations=steps)
    return outputs.stack(), state


def positives(x):
    def step(i, kept):
        return i + 1, tf.cond(x[i, 0] > 0, lambda: kept.write(kept.size(), 2 * x[i]), lambda: kept)

    start = (0, tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False))
    return tf.while_loop(lambda i, _: i < tf.shape(x)[0], step, start)[1].stack()


def powers(x):
    start = (0, x, tf.TensorArray(tf.float32, 1, dynamic_size=True))
    return tf.while_loop(lambda i, *_: i < 3, lambda i, y, ys: (i + 1, y * x, ys.write(i, y)), start)[2].stack()


def widening(x):
    shapes = (tf.TensorShape([]), tf.TensorShape([None, None]))
    return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, tf.concat([y, x], 1)), (0, x[:, :0]), shapes)[1]


def every_array_op(x):
    array = tf.TensorArray(tf.float32, 1, dynamic_size=True).scatter([2, 0, 3], x).write(1, x[0] * 2)
    parts = tf.TensorArray(tf.float32, 2, infer_shape=False, clear_after_read=False).split(x, [1, 2])
    return array.gather([3, 1]), parts.read(1), parts.concat(), array.size()


def uneven_writes(x):
    array = tf.TensorArray(tf.float32, 3, infer_shape=False)
    return array.write(1, x[0]).write(0, x[1, :1]).write(2, tf.tile(x[2], [2])).concat()


def running_products(x):
    return tf.scan(lambda product, row: product * row, x)


def frames():
    for sign, side in [(1, "true"), (-1, "false")]:
        case(f"a branch with two results, if {side}", two_results, sign * floats(1, 2), gradient=True)
        case(f"branches on one predicate, if {side}", in_a_row, sign * floats(1.5, 2), gradient=True)
    case("nested loops and branches", nested, floats(0.4, 0.7), gradient=True)
    case("the forms for references", nested, floats(0.4, 0.7), rewrite=as_references)
    case("an assertion in a frame", asserting, floats(2, 3), stops=("not positive", floats(2, 1)), form="scan")
    batch = np.stack([ROWS, -ROWS])
    case("sequences of different lengths", recurrent, batch, ints(1, 2), form="scan", gradient=True)
    case("map_fn", lambda x: tf.map_fn(lambda row: row * row[0], x), ROWS, form="scan", gradient=True)
    case("a scan from the end", lambda x: tf.scan(tf.multiply, x, reverse=True), ROWS, gradient=True)
    case("an array that grows", powers, floats(1.5, -2), form="scan", gradient=True)
    case("an array that one side writes to", positives, ROWS)
    case("a state that begins empty", widening, ROWS, form="loop")


def arrays():
    case("TensorArrayV3", every_array_op, ROWS, gradient=True)
    case("items of different lengths", uneven_writes, ROWS, gradient=True)
    for suffix in ["", "V2"]:
        case(f"TensorArray{suffix}", every_array_op, ROWS, rewrite=as_version(suffix))
    case("the first arrays in a loop", running_products, ROWS, rewrite=as_pack_and_unpack, form="scan")


def frozen_by_default():
    def cases(x, index):
        return tf.switch_case(index, [lambda: x * 2, lambda: -x, lambda: x * x])

    for index in [-1, 1]:
        case(f"a lowered Case of {index}", cases, floats(1, 2), np.int32(index), lower=True, gradient=True)
    case("lowered loops and branches", nested, floats(0.4, 0.7), lower=True, gradient=True)
    case("a lowered assertion", asserting, floats(2, 3), stops=("not positive", floats(2, 1)), lower=True)
    case("a lowered scan", running_products, ROWS, lower=True, form="scan", gradient=True)
    case("a list that grows", powers, floats(1.5, -2), lower=True, form="scan", gradient=True)
    case("a list that one side writes to", positives, ROWS)
    case("a While whose state begins empty", widening, ROWS, form="loop")


def tensor_lists():
    kind = {"element_dtype": tf.float32}

    def stacked(handle):
        return op.TensorListStack(input_handle=handle, element_shape=-1, **kind)

    def stack(x):
        def push(i, handle):
            return i + 1, op.TensorListPushBack(input_handle=handle, tensor=x[i] * x[0])

        empty = op.EmptyTensorList(element_shape=-1, max_num_elements=-1, **kind)
        full = tf.while_loop(lambda i, _: i < 3, push, (0, empty))[1]
        rest, top = op.TensorListPopBack(input_handle=full, element_shape=-1, **kind)
        return stacked(rest), top

    def scattered(x):
        first = op.TensorListScatter(tensor=x, indices=[3, 0, 1], element_shape=[2])
        second = op.TensorListScatterV2(tensor=x, indices=[2, 0, 1], element_shape=[2], num_elements=5)
        more = op.TensorListScatterIntoExistingList(input_handle=first, tensor=x[:1], indices=[5])
        return (
            op.TensorListGather(input_handle=more, indices=[5, 2, 3], element_shape=[2], **kind),
            stacked(second),
            stacked(op.TensorListResize(input_handle=first, size=2)),
            op.TensorListElementShape(input_handle=first, shape_type=tf.int32),
        )

    def joined(x):
        parts = op.TensorListSplit(tensor=x, element_shape=[-1, 2], lengths=[2, 0, 1])
        rows = op.TensorListFromTensor(tensor=x, element_shape=[2])
        return (
            *op.TensorListConcatV2(input_handle=parts, element_shape=[-1, 2], leading_dims=np.int64([]), **kind),
            op.TensorListConcat(input_handle=rows, element_shape=[2], **kind).tensor,
        )

    case("a list as a stack", stack, ROWS)
    case("scattered lists", scattered, ROWS)
    case("split and joined lists", joined, ROWS)


if __name__ == "__main__":
    with first_version():
        frames()
        arrays()
    frozen_by_default()
    tensor_lists()
    write_records(FOLDER / "frames.jsonl", RECORDS)
