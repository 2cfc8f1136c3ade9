"""The graphs of derivative_graphs.cpp under `jax.jit`: derivatives.py NAME FOLDER SECONDS.

Each takes the mode that suits it. Saves the inputs and the answer in FOLDER, and prints the median time in ms.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import peer
from jax import Array
from jax.scipy.linalg import solve_triangular

Shapes = dict[str, tuple[int, ...]]


def network(x: Array, a: Array, b: Array, c: Array) -> Array:
    return jnp.tanh(jax.nn.sigmoid(x @ a) @ b) @ c


def layers(inputs: int, outputs: int) -> Shapes:
    return {"a": (inputs, 48), "b": (48, 48), "c": (48, outputs)}


def controller_jacobians(x: Array, **weights: Array) -> Array:
    return jnp.asarray(jax.vmap(jax.jacrev(lambda state: network(state, **weights)))(x))


def network_hessian(x: Array, **weights: Array) -> Array:
    return jnp.asarray(jax.hessian(lambda x: jax.nn.logsumexp(network(x, **weights)))(x))


def example_gradients(x: Array, a: Array, b: Array, c: Array) -> Array:
    return jnp.asarray(jax.vmap(lambda row: jax.grad(lambda b: jnp.sum(network(row, a, b, c) ** 2))(b))(x))


def peaks(p: Array, x: Array) -> Array:
    return p[0] * jnp.exp(-(((x - p[1]) * p[2]) ** 2)) + p[3] * jnp.exp(-(((x - p[4]) * p[5]) ** 2)) + p[6]


def pair_energy(x: Array) -> Array:
    squares = jnp.sum((x[:, None] - x) ** 2, 2) + 0.5
    return jnp.sum(1 / squares**6 - 1 / squares**3)


def likelihood(p: Array, x: Array) -> Array:
    lower = jnp.linalg.cholesky(jnp.exp(-jnp.exp(p[0]) * jnp.abs(x - x.T)) + jnp.exp(p[1]) * jnp.eye(len(x)))
    return jnp.sum(solve_triangular(lower, jnp.sin(x), lower=True) ** 2) + jnp.sum(jnp.log(jnp.diag(lower)))


def populations(p: Array, x: Array) -> Array:
    def slope(s: Array) -> Array:
        return jnp.stack([s[0] * (1 + p[0] - (1 + p[1]) * s[1]), s[1] * ((1 + p[2]) * s[0] - 1)])

    def step(s: Array, _: None) -> tuple[Array, Array]:
        h = 0.01
        k1 = slope(s)
        k2 = slope(s + h / 2 * k1)
        k3 = slope(s + h / 2 * k2)
        s = s + h / 6 * (k1 + 2 * (k2 + k3) + slope(s + h * k3))
        return s, s

    return jax.lax.scan(step, jnp.exp(x), length=500)[1]


CASES: dict[str, tuple[Callable[..., Array], Shapes]] = {
    "controller-jacobians": (controller_jacobians, {"x": (100, 6)} | layers(6, 4)),
    "network-hessian": (network_hessian, {"x": (64,)} | layers(64, 5)),
    "example-gradients": (example_gradients, {"x": (128, 32)} | layers(32, 1)),
    "fit-jacobian": (lambda p, x: jax.jacfwd(peaks)(p, x), {"p": (7,), "x": (5000,)}),
    "forces": (lambda x: jax.grad(pair_energy)(x), {"x": (500, 3)}),
    "stiffness": (lambda x: jax.hessian(pair_energy)(x), {"x": (24, 3)}),
    "likelihood-gradient": (lambda p, x: jax.grad(likelihood)(p, x), {"p": (2,), "x": (400, 1)}),
    "ode-gradient": (lambda p, x: jax.grad(lambda p: jnp.sum(populations(p, x) ** 2))(p), {"p": (3,), "x": (2,)}),
    "ode-jacobian": (lambda p, x: jax.jacfwd(populations)(p, x), {"p": (3,), "x": (2,)}),
}


def main(name: str, folder: Path, seconds: float) -> None:
    peer.keep_freed_pages()
    jax.config.update("jax_enable_x64", True)
    function, shapes = CASES[name]
    random = np.random.default_rng(1)
    inputs = {key: random.normal(0, 0.4, shape) for key, shape in shapes.items()}
    np.savez(folder / f"{name}.npz", allow_pickle=False, **inputs)
    compiled, arrays = jax.jit(function), jax.device_put(inputs)
    np.save(folder / f"{name}.npy", compiled(**arrays))
    print(peer.median_ms(lambda: compiled(**arrays).block_until_ready(), seconds))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), float(sys.argv[3]))
