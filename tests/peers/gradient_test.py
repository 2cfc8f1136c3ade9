"""All parameter gradients of whole models agree with PyTorch's, in dodiff and, once exported, in ONNX Runtime."""

import models
import numpy as np
import onnx
import pytest
import torch

from tools import assert_agree, ours, theirs, tool

# No ReLU's input is within rounding of 0 at these, as one is at (3, 5). There f32 and f64 may take different slopes.
SIZES = [(1, 7), (3, 6)]


def torch_results(model, feeds):
    """In f64. A parameter that the loss does not reach is not in the export, and not among these."""
    model.zero_grad()
    inputs = [torch.from_numpy(feed) for feed in feeds.values()]
    loss = model(*(x.double() if x.is_floating_point() else x for x in inputs))
    loss.backward()
    gradients = {f"{name}-grad": p.grad for name, p in model.named_parameters() if p.grad is not None}
    return {name: x.detach().float().numpy() for name, x in (gradients | {"loss": loss}).items()}


def assert_same_results(actual, expected):
    """Softmax ignores the bias of attention's keys, so what is computed for its gradient is rounding alone."""
    assert actual.keys() == expected.keys()
    largest = max(np.abs(array).max() for name, array in expected.items() if name != "loss")
    vanishing = [name for name, array in expected.items() if np.abs(array).max() < 1e-10 * largest]
    assert all(np.abs(actual[name]).max() < 1e-6 * largest for name in vanishing)
    assert_agree(actual, {name: array for name, array in expected.items() if name not in vanishing})


@pytest.mark.parametrize("network", models.WITH_LOSSES, ids=lambda net: net.name)
def test_parameter_gradients(network, tmp_path):
    path = models.export(network, "torchscript", fold_constants=False)
    exported = tmp_path / "gradients.onnx"
    tool("graph-convert", path, exported, "--grad", "loss")
    onnx.checker.check_model(exported, full_check=True)
    model = network.load().eval().double()
    for size in SIZES:
        feeds = network.feeds(*size)
        expected = torch_results(model, feeds)
        assert_same_results(ours(path, feeds, "--grad", "loss"), expected)
        assert_same_results(theirs(exported, feeds), expected)
    exported.unlink()
