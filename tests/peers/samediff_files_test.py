"""Models that SameDiff itself saved match a float64 computation from their weights, and train to a lower loss."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from samediff_ops import filters, lstm
from torch.nn import functional

from tools import assert_agree, ours, tool

FOLDER = os.environ.get("DODIFF_SAMEDIFF_FILES")
pytestmark = pytest.mark.skipif(not FOLDER, reason="DODIFF_SAMEDIFF_FILES names no folder with SameDiff's test models")


def moon(x, w0, b0, w1, b1):
    return (x @ w0 + b0).relu() @ w1 + b1


def lenet(x, w0, b0, w2, b2, w4, b4, w5, b5):
    x = x.reshape(-1, 1, 28, 28)
    for w, b in [(w0, b0), (w2, b2)]:
        x = functional.max_pool2d(functional.conv2d(x, filters(w), b).relu(), 2)
    return moon(x.flatten(1), w4, b4, w5, b5)


def cnn3d(x, w0, b0, w4, b4):
    return functional.max_pool3d(functional.conv3d(x, filters(w0), b0, 2).relu(), 2).flatten(1) @ w4 + b4


def recurrent(x, weights, r_weights, bias, hidden, cell, peepholes, w1, b1):
    """The file passes its "cLast" as the initial output, and its "yLast" as the cell."""
    return lstm(x.transpose(0, 1), weights, r_weights, bias, hidden, cell, peepholes)[0].mean(0) @ w1 + b1


@pytest.mark.parametrize(
    ("name", "logits", "weights", "shape", "classes"),
    [
        ("moon", moon, "w0 b0 w1 b1", (8, 2), 2),
        ("lenet", lenet, "w0 b0 w2 b2 w4 b4 w5 b5", (8, 784), 10),
        ("cnn3d", cnn3d, "w0 b0 w4 b4", (3, 3, 8, 8, 8), 10),
        ("lstm", recurrent, "weights rWeights bias cLast yLast inputPeepholeWeights w1 b1", (10, 3, 60), 6),
    ],
)
def test_saved_model(name, logits, weights, shape, classes, tmp_path):
    path, names = Path(FOLDER) / f"{name}.fb", weights.split()
    generator = np.random.default_rng(0)
    feeds = {
        "in": generator.normal(0, 0.1, shape).astype(np.float32),
        "label": np.eye(classes, dtype=np.float32)[generator.integers(classes, size=shape[0])],
    }
    stored = ours(path, {"in": feeds["in"]}, *(word for name in names for word in ("--output", name)))
    variables = [torch.tensor(stored[name]).double().requires_grad_() for name in names]
    out = logits(torch.tensor(feeds["in"]).double(), *variables).softmax(1)
    loss = functional.binary_cross_entropy(out, torch.tensor(feeds["label"]).double())
    gradients = zip([f"{name}-grad" for name in names], torch.autograd.grad(loss, variables), strict=True)
    expected = {key: value.detach().float().numpy() for key, value in [("out", out), ("loss", loss), *gradients]}
    assert_agree(ours(path, feeds, "--output", "out", "--output", "loss", "--grad", "loss"), expected, 1e-4)

    np.savez(tmp_path / "data.npz", **feeds)
    flags = ["--data", tmp_path / "data.npz", "--batch-size", shape[0], "--steps", 30, "--json"]
    losses = json.loads(tool("graph-train", path, *flags))["losses"]
    print(f"loss: {losses[0]:.4f} to {losses[-1]:.4f}")
    assert losses[-1] < losses[0]
