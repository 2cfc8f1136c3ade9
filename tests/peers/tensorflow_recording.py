"""Traces, freezes and runs graphs in TensorFlow, and describes them with their results."""

import pytest
import tensorflow as tf
from google.protobuf import text_format
from records import TESTS, described
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

FOLDER = TESTS / "ops/formats/tensorflow/data"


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


def gradients_of(build, inputs):
    """For the placeholders that have one."""
    graph, feeds, results = traced(build, inputs)
    with tf.compat.v1.Session(graph=graph) as session:
        gradients = zip(feeds, tf.gradients(tf.reduce_sum(tf.square(results[0])), list(feeds)), strict=True)
        dense = {x.op.name: tf.convert_to_tensor(g) for x, g in gradients if g is not None and x.dtype.is_floating}
        values = session.run(dense, feeds)
    return {"of": results[0].name.removesuffix(":0"), "by": {name: described(g) for name, g in values.items()}}


def record(label, build, inputs, reference, stops, gradient):
    graph, feeds, results = traced(build, inputs)
    runnable, runnable_feeds, runnable_results = traced(reference or build, inputs)
    with tf.compat.v1.Session(graph=runnable) as session:
        values = session.run(runnable_results, runnable_feeds)
    return {
        "label": label,
        "feeds": {placeholder.op.name: described(value) for placeholder, value in feeds.items()},
        "results": {y.name.removesuffix(":0"): described(value) for y, value in zip(results, values, strict=True)},
        **({"stop": stop_of(graph, feeds, results, *stops)} if stops else {}),
        **({"gradients": gradients_of(build, inputs)} if gradient else {}),
        "graph": text_format.MessageToString(
            without_notes(graph.as_graph_def()), as_one_line=True, use_short_repeated_primitives=True
        ).replace('"', "'"),
    }


def frozen(model, **settings):
    function = tf.function(lambda x: model(x)).get_concrete_function(
        tf.TensorSpec(model.input_shape, model.inputs[0].dtype, "x")
    )
    return convert_variables_to_constants_v2(function, **settings).graph
