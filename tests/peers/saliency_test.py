"""The example's saliency map for an imported ResNet-50 is PyTorch's."""

import models
import numpy as np
import torch

from tools import tool


def test_saliency(tmp_path):
    image = models.normal(1, 3, 96, 128)
    np.save(tmp_path / "image.npy", image)
    printed = tool(
        "saliency", models.export(models.RESNET50, "torchscript"), tmp_path / "image.npy", tmp_path / "map.pgm"
    )
    header, pixels = (tmp_path / "map.pgm").read_bytes().split(b"\n", 1)

    x = torch.from_numpy(image).requires_grad_()
    scores = models.RESNET50.load().eval()(x)
    strength = torch.autograd.grad(scores.max(), x)[0].abs().amax((0, 1))
    assert printed == f"class {scores.argmax()}\n"
    assert header == b"P5 128 96 255"
    assert np.abs(np.frombuffer(pixels, np.uint8) - (255 * strength / strength.max()).numpy().ravel()).max() < 1
