"""The workloads under `jax.jit`. An ONNX graph is traced into one function, so that XLA compiles the same work."""

import json
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jax import Array, lax
from onnx.reference import ReferenceEvaluator

Arrays = dict[str, Any]
Ints = list[int]

# XLA is faster with the channels last.
CHANNELS_LAST, CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def conv(x: Array, w: Array, bias: Array | float = 0.0, **given: Any) -> Array:
    pads, layouts = given["pads"], ("NHWC", "OIHW", "NHWC")
    window = given["strides"], [pads[::2], pads[1::2]], None, given["dilations"]
    y = lax.conv_general_dilated(x.transpose(CHANNELS_LAST), w, *window, layouts, given["group"])
    return (y + bias).transpose(CHANNELS_FIRST)


def max_pool(x: Array, kernel_shape: Ints, strides: Ints, pads: Ints, **_: Any) -> Array:
    window = (1, *kernel_shape, 1), (1, *strides, 1), [(0, 0), tuple(pads[::2]), tuple(pads[1::2]), (0, 0)]
    return lax.reduce_window(x.transpose(CHANNELS_LAST), -jnp.inf, lax.max, *window).transpose(CHANNELS_FIRST)


def batch_norm(x: Array, scale: Array, bias: Array, mean: Array, variance: Array, epsilon: float, **_: Any) -> Array:
    slope = scale * lax.rsqrt(variance + epsilon)
    return x * slope[:, None, None] + (bias - mean * slope)[:, None, None]


def layer_norm(x: Array, scale: Array, bias: Array, epsilon: float, **_: Any) -> Array:
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + epsilon) * scale + bias


def reducer(reduce: Callable[..., Array]) -> Callable[..., Array]:
    return lambda x, axes=None, keepdims=1, **_: reduce(x, axes if axes is None else tuple(axes), keepdims=keepdims > 0)


# Any other op is jax.numpy's function of its name.
OPS: dict[str, Callable[..., Any]] = {
    "BatchNormalization": batch_norm,
    "Conv": conv,
    "Div": jnp.divide,
    "Elu": jax.nn.elu,
    "Flatten": lambda x, **_: x.reshape(len(x), -1),
    "Gelu": lambda x, approximate=b"none": jax.nn.gelu(x, approximate == b"tanh"),
    "Gemm": lambda a, b, c, **given: a @ (b.T if given.get("transB") else b) + c,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdims=True),
    "Identity": lambda x: x,
    "LayerNormalization": layer_norm,
    "MaxPool": max_pool,
    "Mul": jnp.multiply,
    "ReduceMean": reducer(jnp.mean),
    "ReduceSum": reducer(jnp.sum),
    "Relu": jax.nn.relu,
    "Reshape": lambda x, shape, **_: x.reshape(tuple(shape)),
    "Shape": lambda x: np.array(x.shape),
    "Softmax": jax.nn.softmax,
    "SoftmaxCrossEntropyLoss": lambda x, y, **_: -jnp.take_along_axis(jax.nn.log_softmax(x), y[:, None], 1).mean(),
    "Sub": jnp.subtract,
    "Transpose": lambda x, perm: x.transpose(perm),
}


def trace(graph: onnx.GraphProto, values: Arrays) -> Any:
    for node in graph.node:
        inputs = [values[name] for name in node.input]
        if all(isinstance(x, np.ndarray | np.generic) for x in inputs):
            feeds = {name: np.asarray(values[name]) for name in node.input}
            values[node.output[0]] = next(iter(ReferenceEvaluator(node).run(None, feeds)))
        else:
            op = OPS.get(node.op_type) or getattr(jnp, node.op_type.lower())
            values[node.output[0]] = op(*inputs, **{a.name: onnx.helper.get_attribute_value(a) for a in node.attribute})
    return values["out"]


def adam_step(loss_of: Callable[[Any, Any], Array], weights: Any, data: Any, rate: float) -> Callable[[], object]:
    @jax.jit(donate_argnums=0)
    def update(state: Any, data: Any) -> Any:
        weights, means, squares, count = state
        loss, slopes = jax.value_and_grad(loss_of)(weights, data)
        means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, slopes)
        squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, slopes)
        length, scale = rate / (1 - 0.9**count), 1 / (1 - 0.999**count)
        weights = jax.tree.map(lambda w, m, v: w - length * m / (jnp.sqrt(v * scale) + 1e-8), weights, means, squares)
        return (weights, means, squares, count + 1), loss

    state = weights, jax.tree.map(jnp.zeros_like, weights), jax.tree.map(jnp.zeros_like, weights), jnp.float32(1)

    def step() -> object:
        nonlocal state
        state, loss = update(state, data)
        return loss.block_until_ready()

    return step


def workload_step(folder: Path) -> Callable[[], object]:
    graph, settings = onnx.load(folder / "model.onnx").graph, json.loads((folder / "settings.json").read_text())
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    weights = {name: x for name, x in stored.items() if x.ndim and x.dtype == np.float32}
    fixed = jax.device_put(weights | dict(np.load(folder / "input.npz")))
    varied = {name: fixed.pop(name) for name in settings["wrt"]}

    def forward(varied: Arrays, fixed: Arrays) -> Any:
        return trace(graph, stored | fixed | varied)

    if settings["mode"] == "train":
        return adam_step(forward, varied, fixed, settings["rate"])
    if settings["mode"] == "grad":
        gradient = jax.jit(jax.value_and_grad(forward))
        return lambda: jax.block_until_ready(gradient(varied, fixed))[1]["x"]
    compiled = jax.jit(forward)
    return lambda: compiled(varied, fixed).block_until_ready()


def poisson_steps(points: int) -> dict[str, Callable[[], object]]:
    """The step of tools/bench/poisson.cpp, with the Laplacian taken in either of JAX's two modes."""
    random = np.random.default_rng(0)
    layers = [(random.normal(0, 0.2, (a, b)), np.zeros(b)) for a, b in pairwise((2, 32, 32, 1))]
    data = tuple(jnp.asarray(random.random((points, 1))) for _ in "xy")

    def solution(layers: Any, x: Array, y: Array) -> Array:
        h = jnp.concatenate([x, y], 1) * 4 - 2
        for depth, (w, b) in enumerate(layers):
            h = (jnp.tanh(h) if depth else h) @ w + b
        return 16 * x * (1 - x) * y * (1 - y) * h

    def step_with(slope: Callable[[Any], Any]) -> Callable[[], object]:
        def residual(layers: Any, data: Any) -> Array:
            x, y = data
            along_x = slope(slope(lambda x: solution(layers, x, y)))(x)
            along_y = slope(slope(lambda y: solution(layers, x, y)))(y)
            return jnp.mean((along_x + along_y + 2 * jnp.pi**2 * jnp.sin(jnp.pi * x) * jnp.sin(jnp.pi * y)) ** 2)

        return adam_step(residual, jax.tree.map(jnp.asarray, layers), data, 1e-3)

    return {
        "reverse": step_with(lambda f: jax.grad(lambda x: f(x).sum())),
        "forward": step_with(lambda f: lambda x: jax.jvp(f, (x,), (jnp.ones_like(x),))[1]),
    }
