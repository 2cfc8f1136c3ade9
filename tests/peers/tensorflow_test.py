"""Frozen Keras models give TensorFlow's outputs and input gradients, at two batch sizes."""

import functools

import numpy as np
import pytest

from tools import BUILD, assert_agree, attention_count, ours, tool

tf = pytest.importorskip("tensorflow", reason="./dev test-tensorflow runs these in an environment of their own")
keras = tf.keras
layers = keras.layers


def calibrated(model):
    """Untrained batch norms would let the signal vanish, so they get the statistics of a batch."""
    norms = [layer for layer in model.layers if isinstance(layer, layers.BatchNormalization)]
    for norm in norms:
        norm.momentum = 0.0
        norm.gamma.assign(keras.random.uniform(norm.gamma.shape, 0.2, 0.6))
        norm.beta.assign(keras.random.normal(norm.beta.shape, 0.5, 0.2))
    model(keras.random.normal((4, *model.input_shape[1:])), training=True)
    return model


def mobilenet_v2():
    return calibrated(keras.applications.MobileNetV2(weights=None, classifier_activation=None))


def resnet50():
    return calibrated(keras.applications.ResNet50(weights=None, classifier_activation=None))


def transformer_encoder():
    x = tokens = keras.Input((None, 64))
    for causal in (False, True):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 16, dropout=0.1)(x, x, use_causal_mask=causal))
        x = layers.LayerNormalization()(x + layers.Dense(64)(layers.Dense(256, activation="gelu")(x)))
    return keras.Model(tokens, layers.Dense(10)(x))


def lstm():
    return keras.Sequential(
        [
            keras.Input((None, 24)),
            layers.Bidirectional(layers.LSTM(32, return_sequences=True)),
            layers.LSTM(48),
            layers.Dense(10),
        ]
    )


def masked_gru():
    return keras.Sequential(
        [keras.Input((None, 8)), layers.ReLU(), layers.Masking(), layers.GRU(16, go_backwards=True)]
    )


@functools.cache
def frozen(make, dtype="float32"):
    import tensorflow_recording

    keras.config.set_floatx(dtype)
    keras.config.set_dtype_policy(dtype)
    keras.utils.set_random_seed(1)
    model = make()
    name = make.__name__ + ("" if dtype == "float32" else f"_{dtype}")
    return model, tf.io.write_graph(
        tensorflow_recording.frozen(model), str(BUILD / "models/keras"), f"{name}.pb", False
    )


def batch_for(model, size):
    shape = [size, *(length or 5 + size for length in model.input_shape[1:])]
    return np.random.default_rng(size).normal(size=shape).astype(model.inputs[0].dtype)


def both_results(make, dtype, size):
    model, path = frozen(make, dtype)
    x = tf.constant(batch_for(model, size))
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = model(x)
    expected = {"Identity": y.numpy(), "x-grad": tape.gradient(y, x).numpy()}
    # Without a gradient, the plan is another.
    assert_agree(ours(path, {"x": x.numpy()}), {"Identity": expected["Identity"]})
    return ours(path, {"x": x.numpy()}, "--grad", "Identity", "--wrt", "x"), expected


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize(
    ("make", "dtype"),
    [(mobilenet_v2, "float64"), (resnet50, "float64"), (transformer_encoder, "float32")],
)
def test_outputs_and_input_gradients(make, dtype, size):
    assert_agree(*both_results(make, dtype, size))


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("make", [lstm, masked_gru])
def test_recurrent_layers_frozen_with_default_settings(make, size):
    assert_agree(*both_results(make, "float32", size))
    _, path = frozen(make, "float32")
    with open(path, "rb") as file:
        assert "NextIteration" in {node.op for node in tf.compat.v1.GraphDef.FromString(file.read()).node}


def test_lstm_frozen_with_functional_loops(tmp_path):
    import tensorflow_recording

    model, _ = frozen(lstm, "float32")
    path = tf.io.write_graph(tensorflow_recording.frozen(model, lower_control_flow=False), str(tmp_path), "m.pb", False)
    x = batch_for(model, 3)
    assert_agree(ours(path, {"x": x}), {"Identity": model(x).numpy()})


def test_attention_is_one_kernel():
    model, path = frozen(transformer_encoder)
    assert attention_count(path, {"x": batch_for(model, 3)}) == 2


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("make", [mobilenet_v2, resnet50])
def test_deep_relu_networks_in_float32(make, size):
    """A few of millions of ReLUs get an input within rounding of 0, and each changes the gradient at some pixels.

    There TensorFlow's float32 differs from its own float64 by up to 3e-2, so this looks at the typical pixel.
    """
    actual, expected = both_results(make, "float32", size)
    assert_agree(actual, {"Identity": expected["Identity"]})
    errors = np.abs(actual["x-grad"] - expected["x-grad"]) / np.abs(expected["x-grad"]).max()
    print(f"x-grad: median {np.median(errors):.1e}, largest {errors.max():.1e}")
    assert np.median(errors) <= 1e-3


@pytest.mark.parametrize("make", [mobilenet_v2, transformer_encoder, lstm])
def test_export_to_onnx(make, tmp_path):
    model, path = frozen(make)
    tool("graph-convert", path, tmp_path / "model.onnx")
    x = batch_for(model, 2)
    assert_agree(ours(tmp_path / "model.onnx", {"x": x}), {"Identity": model(x).numpy()})


def test_resnet50_through_tf2onnx():
    """The benchmark races the two files."""
    import tf2onnx

    model, path = frozen(resnet50)
    with open(path, "rb") as file:
        graph = tf.compat.v1.GraphDef.FromString(file.read())
    converted = path.removesuffix(".pb") + ".onnx"
    tf2onnx.convert.from_graph_def(graph, input_names=["x:0"], output_names=["Identity:0"], output_path=converted)
    x = batch_for(model, 1)
    assert_agree(ours(converted, {"x:0": x}), {"Identity:0": model(x).numpy()})
