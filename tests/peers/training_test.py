"""Training follows PyTorch, and ONNX Runtime reads what it saves."""

import json

import models
import numpy as np
import pytest
import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from tools import BUILD, assert_agree, ours, theirs, tool

STEPS = 6

# The settings under which each updater is the same as PyTorch's.
UPDATERS = {
    "sgd": (lambda weights: torch.optim.SGD(weights, 0.01, weight_decay=0.1), ["l2=0.1"]),
    "nesterovs": (lambda weights: torch.optim.SGD(weights, 0.01, momentum=0.9, nesterov=True), []),
    "adamw": (lambda weights: torch.optim.AdamW(weights, 0.01, eps=0.01), ["updater.epsilon=0.01"]),
    "adamax": (lambda weights: torch.optim.Adamax(weights, 0.01), []),
    "adadelta": (lambda weights: torch.optim.Adadelta(weights, 0.01, rho=0.95), []),
    "adagrad": (lambda weights: torch.optim.Adagrad(weights, 0.01, initial_accumulator_value=1e-6, eps=1e-6), []),
}


def digits(count):
    data = np.load(BUILD.parent / "docs/examples/digits.npz")
    return data["pixels"][:count].reshape(-1, 1, 8, 8) / 16, data["label"][:count].astype(np.int64)


@pytest.mark.parametrize("updater", UPDATERS)
def test_a_network_with_a_batch_norm_follows_pytorch(updater, tmp_path):
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(1, 4, 3, bias=False), torch.nn.BatchNorm2d(4), torch.nn.Tanh(), torch.nn.Flatten()
    net = torch.nn.Sequential(*layers, torch.nn.Linear(144, 10))
    x, label = digits(32)
    images = torch.from_numpy(x).float()
    net(images)  # The exporter would merge the statistics with the scale and the bias while they are equal.
    torch.onnx.export(net, images, tmp_path / "net.onnx", input_names=["x"], dynamo=False, do_constant_folding=False)
    np.savez(tmp_path / "data.npz", x=x, label=label)

    make_optimizer, settings = UPDATERS[updater]
    flags = [f"--set={setting}" for setting in [*settings, "trainImportedLayers=true"]]
    flags += ["--attach-loss=cross-entropy", f"--updater={updater}", "--lr=0.01", f"--steps={STEPS}", "--json"]
    report = tool(
        "graph-train", tmp_path / "net.onnx", "--data", tmp_path / "data.npz", "--save", tmp_path / "out.ddg", *flags
    )

    optimizer, losses = make_optimizer(net.train().parameters()), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(net(images), torch.from_numpy(label))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    np.testing.assert_allclose(json.loads(report)["losses"], losses, rtol=1e-4)
    expected = {name: net.state_dict()[name].numpy() for name in ["0.weight", "1.weight", "1.running_mean"]}
    assert_agree(ours(tmp_path / "out.ddg", {}, *(f"--output={name}" for name in expected)), expected)


def resnet18():
    net = torchvision.models.resnet18()
    net.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return net


def test_the_fine_tuned_resnet_runs_in_onnx_runtime(tmp_path):
    network = models.Network(
        "resnet18", resnet18, lambda batch, _: {"x": models.normal(batch, 3, 64, 64)}, {"x": {0: "batch"}}
    )
    pretrained = models.export(network, "torchscript", fold_constants=False)
    x, label = digits(500)
    images = (
        torch.nn.functional.interpolate(torch.from_numpy(x * 4 - 2), 64, mode="bilinear")
        .float()
        .repeat(1, 3, 1, 1)
        .numpy()
    )
    np.savez(tmp_path / "data.npz", x=images[:400], label=label[:400])
    print(tool("fine_tune", pretrained, "/Flatten_output_0", tmp_path / "data.npz", tmp_path / "tuned.onnx"))

    held_out = {"x": images[400:]}
    expected = theirs(tmp_path / "tuned.onnx", held_out)
    assert_agree(ours(tmp_path / "tuned.onnx", held_out), expected, tolerance=1e-4)
    assert (expected["head/logits"].argmax(1) == label[400:]).mean() > 0.8
